"""Why a call failed, and whether and when to try it again."""

import random
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto

from pydantic import JsonValue

from evalbus_shared.text.replies import as_text

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_LONGEST_ASKED_WAIT_SECONDS = 600

_STATUS_OF_TGI_ERROR = {"validation": 422, "overloaded": 429}


class Fault(Enum):
    PASSING = auto()  # may heal, so the call is tried again
    SAMPLE = auto()  # this request was refused, which says nothing about the others
    REPLY = auto()  # what came back cannot be used, and would come back again
    LASTING = auto()  # no call will succeed until someone acts


class CallError(Exception):
    """`detail` comes from outside, and may hold a secret until it is scrubbed."""

    def __init__(
        self,
        fault: Fault,
        cause: str,
        detail: str = "",
        status: int | None = None,
        asked_wait: float = 0,
    ) -> None:
        super().__init__(cause)
        self.fault = fault
        self.cause = cause
        self.detail = detail
        self.status = status
        self.asked_wait = asked_wait

    @property
    def is_overload(self) -> bool:
        return self.status == 429 and self.fault is Fault.PASSING


def http_error(status: int, headers: Mapping[str, str], body: JsonValue) -> CallError:
    detail = _message(body)
    if 300 <= status < 400:
        detail = "redirects are not followed; give the model its final URL"
    return _error(f"HTTP {status}", detail, status, body, asked_wait(headers))


def error_in_reply(body: Mapping[str, JsonValue]) -> CallError:
    """An error that follows HTTP 200, in the body or in an event of a stream."""
    error = body["error"]
    code = error.get("code") if isinstance(error, dict) else None
    status = _STATUS_OF_TGI_ERROR.get(str(body.get("error_type")), 500)
    if isinstance(code, int) and 400 <= code < 600:
        status = code
    return _error("error in the reply", _message(dict(body)), status, dict(body))


def asked_wait(headers: Mapping[str, str]) -> float:
    """The seconds that the endpoint asks for before another try. 0 if it does not say."""
    with suppress(KeyError, ValueError):
        return _bounded(float(headers["retry-after-ms"]) / 1000)
    text = headers.get("retry-after", "")
    with suppress(ValueError):
        return _bounded(float(text))
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return _bounded(mktime_tz(date) - time.time())
    return 0


def retry_wait(error: CallError, tries: int) -> float:
    """Jitter keeps the calls that failed together from coming back together."""
    if error.asked_wait:
        return error.asked_wait + random.uniform(0.01, _FIRST_WAIT_SECONDS / 2)
    backoff = min(_FIRST_WAIT_SECONDS * 2.0 ** (tries - 1), _LONGEST_BACKOFF_SECONDS)
    return backoff * random.uniform(0.5, 1)


def _bounded(seconds: float) -> float:
    return min(seconds, _LONGEST_ASKED_WAIT_SECONDS) if seconds > 0 else 0


def _error(cause: str, detail: str, status: int, body: JsonValue, wait: float = 0) -> CallError:
    if _is_out_of_credit(body):
        return CallError(Fault.LASTING, f"{cause} (insufficient_quota)", detail, status)
    return CallError(_fault_of(status), cause, detail, status, wait)


def _fault_of(status: int) -> Fault:
    if status in (401, 402, 403, 404):
        return Fault.LASTING
    if status in (408, 409, 424, 429) or status >= 500:
        return Fault.PASSING
    return Fault.SAMPLE if status in (400, 413, 422) else Fault.REPLY


def _is_out_of_credit(body: JsonValue) -> bool:
    if not isinstance(body, dict):
        return False
    error = body.get("error")
    if isinstance(error, dict):
        return "insufficient_quota" in (error.get("type"), error.get("code"))
    return body.get("error_type") == "insufficient_quota"


def _message(body: JsonValue) -> str:
    """Servers put it in `error.message`, `error`, `message` or `detail`."""
    for key in ("error", "message", "detail"):
        if isinstance(body, dict) and body.get(key):
            body = body[key]
    return as_text(body)
