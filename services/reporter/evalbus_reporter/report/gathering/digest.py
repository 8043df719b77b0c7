"""All that a report needs of one chunk. It depends on no other, so it can be made at any time.

It blocks, and can run in another process.
"""

import re
from collections import defaultdict
from hashlib import blake2b
from pathlib import Path
from typing import IO

from pydantic import Field

from evalbus_reporter.report.gathering.chunks import Chunk, ChunkFiles, RecordKey, SampleHead
from evalbus_reporter.report.gathering.counts import Consumption, Counts, compared_pairs
from evalbus_reporter.report.gathering.joining import POINTS, Joiner
from evalbus_reporter.report.gathering.rows import OtherColumns
from evalbus_reporter.report.gathering.task_figures import Infos
from evalbus_reporter.stats.causes import code_of_cause
from evalbus_shared.domain.base import Message, Stored
from evalbus_shared.domain.figures import CONVERSATION, MOST_TURNS_LISTED, FigureKey
from evalbus_shared.domain.outputs import Answer, Score, Source, Usage
from evalbus_shared.domain.plan import JUDGE
from evalbus_shared.domain.sample_lines import SampleResult, ScoredAnswer
from evalbus_shared.domain.samples import TaskLayout

# What a number is, such as ("score", MODEL, METRIC, FIGURE).
NumberKey = tuple[str, ...]

_HAN = re.compile("[\u4e00-\u9fff]")


class SampleFacts(Message):
    """Each dictionary is by position, and has only the samples that it applies to."""

    clusters: dict[int, int] = {}
    categories: dict[int, str] = {}
    check_types: dict[int, str] = {}
    rule_checked: list[int] = []


class Marks(Message):
    """Positions of samples, for the filters. The dictionaries are by model."""

    listed: list[int] = Field([], description="In the order of the digest's lines.")
    disagreeing: list[int] = []
    answered: dict[str, list[int]] = {}
    wrong: dict[str, list[int]] = {}
    failed: dict[str, list[int]] = {}


class Digest(Stored):
    """A file of `SampleResult` lines goes with it."""

    counts: Counts
    numbers: list[tuple[NumberKey, list[float]]] = Field(
        [], description="Each entry is a sample's position and then its values."
    )
    facts: SampleFacts = Field(default_factory=SampleFacts)
    marks: Marks = Field(default_factory=Marks)
    figures: Infos = {}
    lead: FigureKey | None = Field(None, description="The figure by which answers are marked.")
    signatures: dict[str, str] = {}


def digest_chunk(joiner: Joiner, layout: TaskLayout, files: ChunkFiles, lines: Path) -> str:
    """Writes the lines, and returns the digest as JSON."""
    digester = _Digester(joiner, layout)
    with lines.open("wb") as file:
        for part in files.parts():
            digester.add(part, file)
    return digester.finished().model_dump_json()


class _Digester:
    def __init__(self, joiner: Joiner, layout: TaskLayout) -> None:
        self._other_columns = OtherColumns(joiner.plan, joiner.task, layout.columns)
        self._joiner = joiner
        self._figures = joiner.figures
        self._plan = joiner.plan
        self._models = [model.name for model in joiner.plan.models]
        self._digest = Digest(counts=Counts.none(joiner.plan, joiner.task))
        self._counts = self._digest.counts
        pairs = compared_pairs(joiner.plan, joiner.task)
        self._outcomes = dict(zip(pairs, self._counts.outcomes, strict=True))
        self._numbers: dict[NumberKey, list[float]] = defaultdict(list)

    def add(self, chunk: Chunk, lines: IO[bytes]) -> None:
        results = self._joiner.join(chunk)
        for sample, result in zip(chunk.samples, results, strict=True):
            self._add_facts(sample, result)
            if result.answers:
                self._other_columns.add_to(result, sample)
                lines.write(result.__pydantic_serializer__.to_json(result, exclude_none=True))
                lines.write(b"\n")
                self._add_result(result)
        for ((model,), _, _), answer in chunk.answers.items():
            self._add_calls(model, answer)
        for scorer, scores in chunk.scores.items():
            for key, score in scores.items():
                if score.bleu or score.usage or score.winners:
                    self._add_what_lines_lack(chunk, scorer, key, score)
        self._digest.signatures |= chunk.signatures

    def finished(self) -> Digest:
        digest = self._digest
        digest.numbers = list(self._numbers.items())
        digest.figures, digest.lead = self._figures.groups, self._figures.lead()
        return digest

    def _add_facts(self, sample: SampleHead, result: SampleResult) -> None:
        facts, position = self._digest.facts, sample.position
        self._counts.in_chinese[_HAN.search(str(result.input or result.reference)) is not None] += 1
        if sample.cluster is not None:
            facts.clusters[position] = _hash(sample.cluster.encode()) >> 1
        if sample.category is not None:
            facts.categories[position] = sample.category
        if self._figures.hybrids:
            check_type = sample.check_type if sample.rule_checked else None
            facts.check_types[position] = check_type or JUDGE
            if sample.rule_checked:
                facts.rule_checked.append(position)

    def _add_result(self, result: SampleResult) -> None:
        marks, position = self._digest.marks, result.position
        marks.listed.append(position)
        if result.disagreeing:
            marks.disagreeing.append(position)
        for answer in result.answers:
            self._add_answer(position, answer)
            marks.answered.setdefault(answer.model, []).append(position)
            if answer.wrong:
                marks.wrong.setdefault(answer.model, []).append(position)
            if answer.failed:
                marks.failed.setdefault(answer.model, []).append(position)
        for match in result.matches:
            outcomes = self._outcomes[match.a, match.b]
            outcomes[match.winner or "error"] += 1
            outcomes["inconsistent"] += match.inconsistent
            if match.winner:
                self._numbers["match", match.a, match.b] += position, POINTS[match.winner]

    def _add_answer(self, position: int, answer: ScoredAnswer) -> None:
        model, counts, numbers = answer.model, self._counts.models[answer.model], self._numbers
        numbers["asked", model] += position, 1
        counts.answers += 1
        counts.truncated += answer.truncated
        counts.errors += answer.error is not None
        if answer.answer is None:
            source = Source.MODEL if answer.error_source.is_adapter else answer.error_source
            counts.unanswered += not answer.error_source.is_adapter
            counts.add_error(source.value, answer.error_cause or "", answer.error or "")
            numbers["failed call", model] += position, 1
        for group, failure in answer.score_errors.items():
            counts.add_error(group, failure.cause, str(failure))
            numbers["failed", model, group] += position, 1
        for group, figures in answer.scores.items():
            for name, value in figures.items():
                numbers["score", model, group, name] += position, value
        for label, explanation in answer.explanations.items():
            if cause := explanation.cause:
                numbers["cause", model, label] += position, code_of_cause(cause)
                self._counts.causes[cause] += 1
        if answer.not_applicable or answer.empty or self._figures.per_turn:
            self._add_what_was_due(position, answer)

    def _add_what_was_due(self, position: int, answer: ScoredAnswer) -> None:
        model, numbers = answer.model, self._numbers
        for group, names in (answer.not_applicable or {}).items():
            for name in names:
                numbers["not applicable", model, group, name] += position, 1
        for group, names in (answer.empty or {}).items():
            for name in answer.scores.get(group, {}).keys() & names:
                numbers["empty", model, group, name] += position, answer.scores[group][name]
        turns = int(answer.scores.get(CONVERSATION, {}).get("turns", 0))
        for turn in range(1, min(turns, MOST_TURNS_LISTED) + 1):
            numbers["turn", model, str(turn)] += position, 1

    def _add_what_lines_lack(self, chunk: Chunk, scorer: str, key: RecordKey, score: Score) -> None:
        models, position, _ = key
        if score.bleu:
            self._numbers["bleu", self._models[models[0]], scorer] += position, *score.bleu, 1, 0
        if score.usage:
            self._meter(self._counts.judges[scorer], (JUDGE, scorer), position, score, score.usage)
            self._note_finish(self._counts.judges[scorer], score)
        if score.winners:
            self._add_leanings(chunk, key, score)

    def _add_calls(self, number: int, answer: Answer) -> None:
        model = self._plan.models[number]
        counts = self._counts.models[model.name]
        self._meter(counts.own, ("model", model.name), answer.position, answer, answer.usage)
        self._note_finish(counts.own, answer)
        if answer.conversation:
            usage = answer.conversation.user_usage
            self._meter(counts.users, ("user", model.name), answer.position, answer, usage)
        if answer.captured is not None:
            counts.uncaptured.update(model.capture.keys() - answer.captured)

    def _meter(
        self,
        counts: Consumption,
        who: NumberKey,
        position: int,
        record: Answer | Score,
        usage: Usage | None,
    ) -> None:
        if usage is None:
            return
        counts.add(usage, has_failed=record.error is not None)
        if usage.reused or record.error:
            return  # A quick refusal would flatter the latency.
        times = {
            "latency": usage.latency,
            "first token": usage.first_token,
            "token time": usage.token_time,
        }
        for name, seconds in times.items():
            if seconds is not None:
                self._numbers[name, *who] += position, seconds
        if usage.sent_at and usage.latency:
            self._numbers["timed tokens", *who] += position, usage.output_tokens or 0
            for start, seconds in [*(usage.earlier_calls or []), (usage.sent_at, usage.latency)]:
                self._numbers["call start", *who] += position, start
                self._numbers["call end", *who] += position, start + seconds

    def _note_finish(self, counts: Consumption, record: Answer | Score) -> None:
        if record.usage and record.unknown_finish:
            counts.unknown_finishes[record.unknown_finish] += 1

    def _add_leanings(self, chunk: Chunk, key: RecordKey, score: Score) -> None:
        pair, position, repeat = key
        a, b = (chunk.answers.get(((model,), position, repeat)) for model in pair)
        for shown_first, winner in zip("ab", score.winners, strict=False):
            if winner != "tie":
                self._counts.first_place_won[winner == shown_first] += 1
                if a and b and len(a.text) != len(b.text):
                    is_longer = (winner == "a") == (len(a.text) > len(b.text))
                    self._counts.longer_answer_won[is_longer] += 1


def _hash(content: bytes) -> int:
    return int.from_bytes(blake2b(content).digest()[:8])
