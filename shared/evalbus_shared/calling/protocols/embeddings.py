"""OpenAI's embeddings: each message is a text, and the answer is a vector for each."""

from collections.abc import Mapping

from pydantic import JsonValue

from evalbus_shared.calling.protocols.base import WireProtocol
from evalbus_shared.calling.protocols.failures import no_answer
from evalbus_shared.calling.protocols.loose_json import count, mapping
from evalbus_shared.domain.chat import ChatRequest, Completion, Tokens
from evalbus_shared.domain.text.prompting import text_of


class Embeddings(WireProtocol):
    path = "/embeddings"
    takes_images = False
    takes_tools = False
    prompt_key = "input"

    def encode(self, request: ChatRequest) -> JsonValue:
        texts: JsonValue = [text_of(message) for message in request.messages]
        return {"model": self.endpoint.model, **self.endpoint.params, "input": texts}

    def decode(self, reply: JsonValue, headers: Mapping[str, str]) -> Completion:
        whole = mapping(reply)
        self.refuse_error(whole)
        data = whole.get("data")
        items = [mapping(item) for item in data] if isinstance(data, list) else []
        items.sort(key=lambda item: count(item.get("index")) or 0)
        vectors = [item.get("embedding") for item in items]
        if not vectors or not all(map(_is_a_vector, vectors)):
            raise no_answer(reply)
        read = count(mapping(whole.get("usage")).get("prompt_tokens"))
        return Completion(value=vectors, tokens=Tokens(read, 0))


def _is_a_vector(value: JsonValue) -> bool:
    return isinstance(value, list) and all(isinstance(each, int | float) for each in value)
