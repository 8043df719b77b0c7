"""A metric's `extract`: the part of an answer that it scores."""

import re

import orjson
from pydantic import JsonValue

from evalbus_shared.domain import exact_json
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Failure, Score
from evalbus_shared.domain.text.cases import Case
from evalbus_shared.domain.text.jsonpaths import NoMatchError, compile_path, is_path
from evalbus_shared.domain.text.patterns import MAX_SECONDS, check_pattern, last_match
from evalbus_shared.domain.text.replies import Reply, as_text

_FENCE = "```"
_FENCE_LANGUAGE = re.compile(r"\A ?[A-Za-z]\w*")
_OTHER_LANGUAGE = re.compile(r"(?i) ?(?!js|javascript|te?xt|plain)[a-z]\w*\s")


def check_extract(extract: str, field: str) -> None:
    if is_path(extract):
        compile_path(extract, field)
    else:
        check_pattern(extract, field)


def extracted_case(extract: str, case: Case) -> Case | Score:
    """What is left to score, or else the score that says why it cannot be found."""
    try:
        reply = _extracted(extract, case.reply)
    except InvalidInputError as error:
        cause = say("cause.function_failed", function="extract")
        return Score(error=Failure(cause=cause, detail=error.detail))
    return case._replace(
        reply=reply,
        words=None,
        messages=None if case.messages else case.messages,
        unmatched=None if case.is_empty or reply.text.strip() else extract,
    )


def note_extracted(whole: Case, part: Case | Score, score: Score) -> None:
    if isinstance(part, Case) and part.reply.text != whole.reply.text:
        score.read = score.read or part.reply.text or None


def _extracted(extract: str, reply: Reply) -> Reply:
    """With no match the answer is empty: the model did answer, but not as it was asked to."""
    if not is_path(extract):
        return Reply(_last_match(extract, reply.text))
    data = json_in(reply.text) if reply.value is None else reply.value
    try:
        value = compile_path(extract).value(data)
        return Reply(as_text(value), value=None if isinstance(value, str) else value)
    except NoMatchError:
        # The JSON may be the text inside a message.
        is_wrapped = reply.value is not None and reply.text != as_text(reply.value)
        return _extracted(extract, Reply(reply.text)) if is_wrapped else Reply("")
    except RecursionError:
        raise InvalidInputError(say("metric.extract_too_deep")) from None


def _last_match(pattern: str, text: str) -> str:
    try:
        return last_match(pattern, text)
    except TimeoutError:
        raise InvalidInputError(say("metric.extract_timed_out", seconds=MAX_SECONDS)) from None


def json_in(answer: str) -> JsonValue:
    """The answer as JSON, or else its last fenced block. None if neither is JSON."""
    # A block's own texts may hold fences, though never at the start of a line.
    opened = answer.rpartition(_FENCE)[0]
    _, at_a_line, outermost = opened.rpartition(f"\n{_FENCE}")
    outermost = outermost if at_a_line else opened.partition(_FENCE)[2]
    values = map(parsed_json, [answer, last_block(answer), _FENCE_LANGUAGE.sub("", outermost)])
    return next((value for value in values if value is not None), None)


def last_block(answer: str) -> str:
    """What its last fence holds, or else all of it. Code in another language is passed over."""
    blocks = answer.split(_FENCE)[1::2]
    blocks = [block for block in blocks if not _OTHER_LANGUAGE.match(block)] or blocks
    return _FENCE_LANGUAGE.sub("", blocks[-1]) if blocks else answer


def parsed_json(text: str) -> JsonValue:
    try:
        value: JsonValue = exact_json.loads(text.strip())
    except orjson.JSONDecodeError:
        return None
    return value
