"""A blind case: its answers' labels, and taking out whatever sets a model's answer apart."""

import hmac
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import accumulate
from string import ascii_uppercase
from typing import NamedTuple

from pydantic import JsonValue
from pydantic_core import from_json

from evalbus_review.casebook import StoredCase
from evalbus_shared.domain.chat import FunctionCall
from evalbus_shared.domain.review import AnswerDetails
from evalbus_shared.domain.specs.review import RatingSpec
from evalbus_shared.domain.text.replies import as_text

_LABELS = [*ascii_uppercase, *(f"A{letter}" for letter in ascii_uppercase)]
_TOKEN = re.compile(r"\\u[0-9a-fA-F]{4}|\w+|.", re.DOTALL)


def labelled(models: list[str]) -> dict[str, str]:
    """The model behind each label."""
    return dict(zip(_LABELS, models, strict=False))


def shuffled(models: list[str], secret: str, seat: int, case: int) -> list[str]:
    """An order that is the same on every visit, and cannot be worked out without the secret.

    It covers models whose call failed too, so no label moves when a retry brings their answers.
    """

    def lot(model: str) -> bytes:
        return hmac.digest(secret.encode(), f"{seat}/{case}/{model}".encode(), "sha256")

    return sorted(models, key=lot)


class _Match(NamedTuple):
    """A stretch that two texts share: where it starts in the old and in the new."""

    old: int
    new: int
    length: int


def disguised(case: StoredCase, models: list[str]) -> StoredCase:
    """Reasoning, or the mark of a cut-off answer, stays only if every model's answer has it."""
    if len(models) == 1:
        return case
    shown = case.model_copy(deep=True)
    for model in shown.answers:
        _make_plain(shown, model)
    details = list(shown.answer_details.values())
    replies = [line for own in shown.dialogues.values() for line in own if line.role == "assistant"]
    reasonings = [*(each.reasoning for each in details), *(line.reasoning for line in replies)]
    have_all_answered = len(details) == len(models)
    if not (have_all_answered and all(reasonings)):
        for each in details:
            each.reasoning = ""
        for line in replies:
            line.reasoning = None
    if not (have_all_answered and all(each.truncated for each in details)):
        for each in details:
            each.truncated = False
    return shown


def _make_plain(case: StoredCase, model: str) -> None:
    """Spacing, the ids of tool calls and the spelling of their JSON all tell the provider."""
    details = case.answer_details.setdefault(model, AnswerDetails())
    lines = case.dialogues.setdefault(model, [])
    for line in lines:
        line.text, line.tool_calls = line.text.strip(), _plain_calls(line.tool_calls)
    for line in case.afterwards.get(model, []):
        line.text = line.text.strip()
    last = lines[-1] if lines and lines[-1].role == "assistant" else None
    if last and (last.tool_calls or last.text == case.answers[model].strip()):  # It is the answer.
        details.reasoning, details.words = details.reasoning or last.reasoning or "", ""
        if not last.tool_calls:
            lines.pop()
    details.reasoning, details.words = details.reasoning.strip(), details.words.strip()
    details.tool_calls = _plain_calls(details.tool_calls)
    calls = [{"name": c.name, "arguments": _read(c.arguments)} for c in details.tool_calls]
    text = json.dumps(calls, ensure_ascii=False) if calls else case.answers[model]
    case.answers[model] = text.strip()


def _plain_calls(calls: list[FunctionCall]) -> list[FunctionCall]:
    return [FunctionCall(name=c.name, arguments=as_text(_read(c.arguments))) for c in calls]


def _read(arguments: str) -> JsonValue:
    """Arguments that are not a JSON object are the model's mistake, and stay as they are."""
    with suppress(ValueError):
        if isinstance(value := from_json(arguments.strip() or "{}"), dict):
            return value
    return arguments


def moved(rating: RatingSpec, old: str, new: str) -> RatingSpec:
    """With its highlights on the same words of `new` as they were of `old`."""
    if old == new or not rating.highlights:
        return rating
    matches, highlights = list(_matches(old, new)), []
    for each in rating.highlights:
        # An end that lies in no shared stretch moves outwards, to the edge of one.
        starts = (m.new + min(each.start - m.old, m.length) for m in matches if m.old <= each.start)
        ends = (m.new + max(each.end - m.old, 0) for m in matches if m.old + m.length >= each.end)
        start, end = max(starts, default=0), min(ends, default=len(new))
        start = max(min(start, end - 1), 0)
        highlights.append(each.model_copy(update={"start": start, "end": max(end, start + 1)}))
    return rating.model_copy(update={"highlights": highlights if new else []})


def _matches(old: str, new: str) -> Iterator[_Match]:
    if new in old or old in new:
        yield _Match(max(old.find(new), 0), max(new.find(old), 0), min(len(old), len(new)))
        return
    old_tokens, new_tokens = _TOKEN.findall(old), _TOKEN.findall(new)
    in_old = list(accumulate(map(len, old_tokens), initial=0))
    in_new = list(accumulate(map(len, new_tokens), initial=0))
    *blocks, _ = SequenceMatcher(None, old_tokens, new_tokens).get_matching_blocks()
    for first, second, count in blocks:
        yield _Match(in_old[first], in_new[second], in_old[first + count] - in_old[first])
