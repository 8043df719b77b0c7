"""The few samples that report.html shows."""

import json
from dataclasses import dataclass, field
from heapq import nsmallest

from pydantic import JsonValue

from evalbus_shared.contracts.chat import ChatMessage
from evalbus_shared.contracts.outputs import Claim
from evalbus_shared.contracts.sample_lines import SampleResult
from evalbus_shared.results.figures import FigureKey
from evalbus_shared.results.marking import spread

_MOST_EXAMPLES = 8
_MOST_CLAIMS = 10
_MOST_MESSAGES = 80
_MOST_CHARACTERS = 1500


@dataclass
class Examples:
    """Where the models differ most or, with one model, the first wrong answers."""

    shown: list[SampleResult] = field(default_factory=list)
    total: int = 0

    def add(self, results: list[SampleResult], lead: FigureKey | None, one_model: bool) -> None:
        if lead is None:
            return
        if one_model:
            found = [result for result in results if any(a.wrong for a in result.answers)]
        else:
            found = [result for result in results if result.disagreeing]
        self.total += len(found)
        self._keep_the_best(found, lead)
        self.shown = list(map(_shortened, self.shown))

    def merge(self, other: "Examples", lead: FigureKey | None) -> None:
        self.total += other.total
        if lead:
            self._keep_the_best(other.shown, lead)

    def _keep_the_best(self, more: list[SampleResult], lead: FigureKey) -> None:
        def dullness(sample: SampleResult) -> tuple[float, int]:
            return -spread(sample, lead) if len(sample.answers) > 1 else 0, sample.position

        self.shown = nsmallest(_MOST_EXAMPLES, [*self.shown, *more], dullness)


def _shortened(sample: SampleResult) -> SampleResult:
    """Only texts, none of them long, and only what the page shows."""
    short = sample.model_copy(deep=True)
    short.input, short.reference = _cut(_as_text(sample.input)), _cut(_as_text(sample.reference))
    short.row = {}
    for answer in short.answers:
        answer.row = None
        answer.answer, answer.reasoning = answer.answer and _cut(answer.answer), None
        answer.judge_reasons = [_cut(reason) for reason in answer.judge_reasons]
        for verdict in answer.verdicts or []:
            verdict.reasons, verdict.passages = list(map(_cut, verdict.reasons)), []
            unsupported = [claim for claim in verdict.claims if not claim.supported]
            verdict.claims = [
                Claim(text=_cut(claim.text), supported=False)
                for claim in unsupported[:_MOST_CLAIMS]
            ]
        answer.transcript = answer.transcript and _shortened_transcript(answer.transcript)
    for match in short.matches:
        match.reasons = [_cut(reason) for reason in match.reasons]
    return short


def _shortened_transcript(messages: list[ChatMessage]) -> list[ChatMessage]:
    if len(messages) > _MOST_MESSAGES:
        messages = [*messages[: _MOST_MESSAGES - 1], ChatMessage(role="system", content="…")]
    return [ChatMessage.model_validate(_cut_within(each.model_dump())) for each in messages]


def _cut_within(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: _cut_within(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_cut_within, value))
    return _cut(value) if isinstance(value, str) else value


def _as_text(value: JsonValue) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"
