"""A metric's `extract`: the part of an answer that it scores."""

import math
import re
from functools import lru_cache

import regex

from evalbus_scorer.metrics.base import UnscorableError
from evalbus_scorer.metrics.cells import json_in
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.text.jsonpaths import NoMatchError, compile_path, is_path
from evalbus_shared.text.replies import Reply, as_text

MAX_SECONDS = 1

_MAX_LENGTH = 2000
_MAX_REPEATS = 100_000  # compiling writes out each counted repeat, and nested ones multiply
_COUNTED_REPEAT = re.compile(r"\{\s*(\d+)")


def check_extract(extract: str, field: str) -> None:
    if is_path(extract):
        compile_path(extract, field)
        return
    try:
        _compiled(extract)
    except (regex.error, ValueError, RecursionError) as error:
        raise InvalidInputError(f"cannot use this regular expression: {error}", field) from None


def extracted(extract: str, reply: Reply) -> Reply:
    """With no match the answer is empty: the model did answer, but not as it was asked to."""
    if not is_path(extract):
        return Reply(_last_match(extract, reply.text))
    data = json_in(reply.text) if reply.value is None else reply.value
    try:
        value = compile_path(extract).value(data)
        return Reply(as_text(value), value=None if isinstance(value, str) else value)
    except NoMatchError:
        return Reply("")
    except RecursionError:
        raise UnscorableError("the answer's JSON is nested too deeply for `extract`") from None


def _last_match(pattern: str, text: str) -> str:
    """Its first group that took part, or all of it."""
    last = ""
    try:
        for match in _compiled(pattern).finditer(text, timeout=MAX_SECONDS, concurrent=True):
            groups = (group for group in match.groups() if group is not None)
            last = next(groups, match[0]) or last
    except (TimeoutError, MemoryError):
        raise UnscorableError(f"`extract` did not finish within {MAX_SECONDS} second") from None
    return last


@lru_cache(maxsize=64)
def _compiled(pattern: str) -> regex.Pattern[str]:
    if len(pattern) > _MAX_LENGTH:
        raise ValueError(f"it is longer than {_MAX_LENGTH} characters")
    counts = (max(int(count), 1) for count in _COUNTED_REPEAT.findall(pattern))
    if math.prod(counts) > _MAX_REPEATS:
        raise ValueError(f"its counted repeats multiply to more than {_MAX_REPEATS:,}")
    return regex.compile(pattern)
