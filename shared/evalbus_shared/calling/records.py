"""The end of a call as it is stored, in the journal and for `reuse`."""

from pydantic import Field, JsonValue

from evalbus_shared.calling.session import CallResult
from evalbus_shared.domain.base import Message
from evalbus_shared.domain.chat import Completion, Tokens
from evalbus_shared.domain.outputs import Failure, Usage


class CallRecord(Message):
    """It has a `reply` or an `error`."""

    request: str | None = Field(None, description="A hash of its body. Without one, any matches.")
    reply: Completion | None = None
    error: Failure | None = None
    usage: Usage

    @classmethod
    def of(cls, result: CallResult, request: str) -> "CallRecord":
        if isinstance(result.reply, Failure):
            return cls(request=request, error=result.reply, usage=result.usage)
        return cls(request=request, reply=result.reply, usage=result.usage)

    @property
    def value(self) -> JsonValue:
        """A tool's result is stored as the value of a reply."""
        return self.reply.value if self.reply else None

    def result(self) -> CallResult:
        usage, outcome = self.usage, self.error or self.reply
        assert outcome is not None
        return CallResult(
            outcome,
            usage.calls,
            Tokens(usage.input_tokens, usage.output_tokens),
            usage.latency,
            usage.first_token,
            usage.reused,
            usage.sent_at,
        )
