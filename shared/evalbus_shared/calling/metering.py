"""What a call counts as, for `tpm`, for a budget and for Prometheus."""

from evalbus_shared.calling.failures import CallError
from evalbus_shared.calling.responses import Response
from evalbus_shared.runtime.telemetry import CALL_SECONDS, CALL_TOKENS, CALLS
from evalbus_shared.specs.models import Price

_BYTES_PER_TOKEN = 4

_SUCCEEDED, _RATE_LIMITED, _FAILED = map(CALLS.labels, ("ok", "rate_limited", "error"))
_INPUT_TOKENS, _OUTPUT_TOKENS = CALL_TOKENS.labels("input"), CALL_TOKENS.labels("output")


def estimated_tokens(size: int) -> int:
    return size // _BYTES_PER_TOKEN + 1


def tokens_and_cost(body: bytes, response: Response, price: Price | None) -> tuple[int, float]:
    """Usage that the endpoint does not report is estimated, so that a cap still holds."""
    read, written = response.input_tokens, response.output_tokens
    if read is None:
        read = estimated_tokens(len(body))
    if written is None:
        text = f"{response.value or ''}{response.reasoning or ''}"
        written = estimated_tokens(len(text.encode()))
    cost = (read * price.input + written * price.output) / 1_000_000 if price else 0
    return read + written, cost


def observe_failure(error: CallError, seconds: float) -> None:
    CALL_SECONDS.observe(seconds)
    (_RATE_LIMITED if error.is_overload else _FAILED).inc()


def observe_success(response: Response, seconds: float) -> None:
    CALL_SECONDS.observe(seconds)
    _SUCCEEDED.inc()
    _INPUT_TOKENS.inc(response.input_tokens or 0)
    _OUTPUT_TOKENS.inc(response.output_tokens or 0)
