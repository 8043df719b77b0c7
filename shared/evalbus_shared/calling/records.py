"""The end of a call as it is stored, in the journal and for `reuse`."""

from pydantic import Field, JsonValue

from evalbus_shared.calling.session import CallResult
from evalbus_shared.contracts.base import Message
from evalbus_shared.contracts.chat import Completion, Finish, Tokens
from evalbus_shared.contracts.outputs import Captured, Failure, Usage
from evalbus_shared.text.tools import read_tool_calls


class CallRecord(Message):
    """Release 1 reads and writes the first five fields, so they keep their meaning."""

    value: JsonValue = Field(None, description="The answer: text, tool calls or any JSON.")
    reasoning: str | None = None
    truncated: bool = False
    error: Failure | None = None
    usage: Usage

    request: str | None = Field(None, description="A hash of its body.")
    words: str | None = Field(None, description="Set when `value` is tool calls.")
    finish: Finish | None = None
    finish_reason: str | None = None
    captured: Captured | None = None
    provider_state: dict[str, JsonValue] | None = None
    logprobs: list[float] | None = None

    @classmethod
    def of(cls, result: CallResult, request: str) -> "CallRecord":
        reply, usage = result.reply, result.usage
        if isinstance(reply, Failure):
            return cls(error=reply, usage=usage, request=request)
        if reply.is_plain:
            return cls(value=reply.text, usage=usage, request=request)
        return cls(
            value=reply.answer,
            reasoning=reply.reasoning,
            truncated=reply.finish == "length",
            usage=usage,
            request=request,
            words=reply.text if reply.tool_calls else None,
            finish=reply.finish,
            finish_reason=reply.finish_reason,
            captured=reply.captured,
            provider_state=reply.provider_state,
            logprobs=reply.logprobs,
        )

    def result(self) -> CallResult:
        usage = self.usage
        tokens = Tokens(usage.input_tokens, usage.output_tokens)
        reply = self.error or self._completion(tokens)
        return CallResult(
            reply,
            usage.calls,
            tokens,
            usage.latency,
            usage.first_token,
            usage.reused,
            usage.sent_at,
        )

    def _completion(self, tokens: Tokens) -> Completion:
        completion = Completion(
            reasoning=self.reasoning,
            finish=self.finish or ("length" if self.truncated else "stop"),
            finish_reason=self.finish_reason,
            tokens=tokens,
            captured=self.captured,
            provider_state=self.provider_state,
            logprobs=self.logprobs,
        )
        if isinstance(self.value, str):
            completion.text = self.value
        else:
            completion.value = self.value
        if self.words is not None:
            completion.text, completion.tool_calls = self.words, read_tool_calls(self.value)
        return completion
