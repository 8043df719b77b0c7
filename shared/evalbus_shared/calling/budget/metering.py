"""What a call counts as: for `tpm`, for a budget, for the report and for Prometheus."""

from evalbus_shared.contracts.chat import Completion, Tokens
from evalbus_shared.contracts.outputs import Spent
from evalbus_shared.protocols.failures import CallError, Fault
from evalbus_shared.runtime.telemetry import CALL_SECONDS, CALL_TOKENS, CALLS
from evalbus_shared.text.tokens import estimated_tokens

_SUCCEEDED, _RATE_LIMITED, _FAILED = map(CALLS.labels, ("ok", "rate_limited", "error"))
_INPUT_TOKENS, _OUTPUT_TOKENS = CALL_TOKENS.labels("input"), CALL_TOKENS.labels("output")


def meter_success(
    spent: Spent, completion: Completion, request_tokens: int, seconds: float
) -> tuple[int, int]:
    """The tokens read and written. Those not told are estimated, so that a cap still holds."""
    CALL_SECONDS.observe(seconds)
    _SUCCEEDED.inc()
    _count(spent, completion.tokens)
    read, written = completion.tokens
    if read is None or written is None:
        spent.unknown += 1
    if written is None:
        written = estimated_tokens(f"{completion.answer}{completion.reasoning or ''}".encode())
    return request_tokens if read is None else read, written


def meter_failure(spent: Spent, error: CallError, seconds: float) -> tuple[int, int]:
    """A reply that was aborted or filtered may still be billed."""
    CALL_SECONDS.observe(seconds)
    (_RATE_LIMITED if error.fault is Fault.RATE_LIMITED else _FAILED).inc()
    _count(spent, error.tokens)
    return error.tokens.input or 0, error.tokens.output or 0


def _count(spent: Spent, tokens: Tokens) -> None:
    if tokens.input is not None:
        spent.input_tokens = (spent.input_tokens or 0) + tokens.input
        _INPUT_TOKENS.inc(tokens.input)
    if tokens.output is not None:
        spent.output_tokens = (spent.output_tokens or 0) + tokens.output
        _OUTPUT_TOKENS.inc(tokens.output)
