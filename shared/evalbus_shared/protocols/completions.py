"""OpenAI's plain completions: one text, which a base model continues."""

from collections.abc import Iterator, Mapping

from pydantic import JsonValue

from evalbus_shared.contracts.chat import ChatRequest, Completion
from evalbus_shared.protocols.base import WireProtocol
from evalbus_shared.protocols.failures import no_answer
from evalbus_shared.protocols.loose_json import JsonObject, first, mapping
from evalbus_shared.protocols.messages import as_one_text
from evalbus_shared.protocols.openai_chat import FINISHES, ChoiceStream, opening, tokens_in
from evalbus_shared.text.replies import as_text


class _TextStream(ChoiceStream):
    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[str] = []

    def take_text(self, choice: JsonObject) -> None:
        if isinstance(text := choice.pop("text", None), str):
            self._pieces.append(self.counted(text))

    def reply(self) -> JsonValue:
        return self.reply_with({"text": "".join(self._pieces)} if self._pieces else {})


class Completions(WireProtocol):
    path = "/completions"
    stream = _TextStream
    takes_images = False
    takes_tools = False
    prompt_key = "prompt"
    finishes = FINISHES

    def encode(self, request: ChatRequest) -> JsonValue:
        body = opening(self.endpoint.model, self.endpoint.stream)
        return {**body, **self.params_with("max_tokens"), "prompt": as_one_text(request.messages)}

    def decode(self, reply: JsonValue, headers: Mapping[str, str]) -> Completion:
        whole = mapping(reply)
        choice = first(whole.get("choices"))
        self.refuse_error(choice)
        completion = Completion(text=as_text(choice.get("text")), tokens=tokens_in(whole))
        self.ended(completion, choice.get("finish_reason"))
        if not completion.text and completion.finish not in ("aborted", "filtered"):
            self.refuse_error(whole)
            if "text" not in choice:
                raise no_answer(reply)
        return completion

    def doubts(self) -> Iterator[str]:
        yield from super().doubts()
        if self.output_limit() is None:
            yield "most servers end a completion after 16 tokens; set `max_tokens` in `params`."
        if self.endpoint.params.get("echo"):
            yield "with `echo`, the prompt is scored as a part of the answer; remove it."
