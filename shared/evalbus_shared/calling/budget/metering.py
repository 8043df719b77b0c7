"""What a call counts as: for `tpm`, for a budget, for the report and for Prometheus."""

from collections import Counter, deque

from evalbus_shared.calling.protocols.failures import CallError, Fault
from evalbus_shared.domain.chat import Completion, Tokens
from evalbus_shared.domain.outputs import Spent
from evalbus_shared.domain.text.tokens import estimated_tokens
from evalbus_shared.platform.runtime.telemetry import CALL_SECONDS, CALL_TOKENS, CALLS

# Prometheus is told in batches, off the path that keeps an endpoint busy.
_unpublished: deque[tuple[str, float, Tokens]] = deque()


def meter_success(
    spent: Spent, completion: Completion, request_tokens: int, seconds: float
) -> tuple[int, int]:
    """The tokens read and written. Those not told are estimated, so that a cap still holds."""
    _unpublished.append(("ok", seconds, completion.tokens))
    _count(spent, completion.tokens)
    read, written = completion.tokens
    if read is None or written is None:
        spent.unknown += 1
    if written is None:
        written = estimated_tokens(f"{completion.answer}{completion.reasoning or ''}".encode())
    return request_tokens if read is None else read, written


def meter_failure(spent: Spent, error: CallError, seconds: float) -> tuple[int, int]:
    """A reply that was aborted or filtered may still be billed."""
    outcome = "rate_limited" if error.fault is Fault.RATE_LIMITED else "error"
    _unpublished.append((outcome, seconds, error.tokens))
    _count(spent, error.tokens)
    return error.tokens.input or 0, error.tokens.output or 0


def publish() -> None:
    outcomes = Counter({"ok": 0, "rate_limited": 0, "error": 0})
    read = written = 0
    while _unpublished:
        outcome, seconds, tokens = _unpublished.popleft()
        CALL_SECONDS.observe(seconds)
        outcomes[outcome] += 1
        read += tokens.input or 0
        written += tokens.output or 0
    for outcome, calls in outcomes.items():
        CALLS.labels(outcome).inc(calls)
    CALL_TOKENS.labels("input").inc(read)
    CALL_TOKENS.labels("output").inc(written)


def _count(spent: Spent, tokens: Tokens) -> None:
    if tokens.input is not None:
        spent.input_tokens = (spent.input_tokens or 0) + tokens.input
    if tokens.output is not None:
        spent.output_tokens = (spent.output_tokens or 0) + tokens.output
