"""Everything that the report needs to know about one task, counted chunk by chunk."""

import re
from collections import Counter
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import IO

import numpy as np
from pydantic_core import to_json

from evalbus_reporter.gathering.chunks import Chunk, SampleHead
from evalbus_reporter.gathering.groups import Groups
from evalbus_reporter.gathering.joining import POINTS
from evalbus_reporter.gathering.numbers import NumberStore
from evalbus_reporter.gathering.spending import Meter
from evalbus_reporter.gathering.task_figures import JUDGE, REVIEW, WIN_RATE, FigureKey, TaskFigures
from evalbus_reporter.series import Series
from evalbus_reporter.stats import bleu
from evalbus_reporter.stats.base import Floats, Mask
from evalbus_shared.contracts.outputs import ENVIRONMENT, USER, RatedCase, Spent, Verdict
from evalbus_shared.contracts.plan import Endpoint, Plan, PlannedTask
from evalbus_shared.contracts.report import ErrorCause, SampleResult, ScoredAnswer
from evalbus_shared.contracts.samples import TaskLayout

CALL = "model"  # The source of an error that is a failed call.
UNANSWERED = (CALL, ENVIRONMENT, USER)  # The sources that leave a sample without an answer.

_HAN = re.compile("[\u4e00-\u9fff]")
_NOT_THE_MODELS = ("adapt_row failed", "adapt_answer failed")
_MOST_CAUSES = 30
_MOST_EXAMPLE_CHARACTERS = 500


@dataclass
class ModelCounts:
    meter: Meter
    user_meter: Meter
    answers: int = 0
    unanswered: int = 0
    errors: int = 0
    truncated: int = 0
    uncaptured: Counter[str] = field(default_factory=Counter)
    causes: dict[tuple[str, str], ErrorCause] = field(default_factory=dict)

    def add_error(self, source: str, cause: str, example: str) -> None:
        if (source, cause) not in self.causes and len(self.causes) >= _MOST_CAUSES:
            cause = "other causes"
        if (source, cause) not in self.causes:
            example = example[:_MOST_EXAMPLE_CHARACTERS]
            self.causes[source, cause] = ErrorCause(
                source=source, cause=cause, count=0, example=example
            )
        self.causes[source, cause].count += 1


class Tally:
    def __init__(
        self,
        plan: Plan,
        task: PlannedTask,
        layout: TaskLayout,
        figures: TaskFigures,
        cases: list[RatedCase],
        spent: list[Spent],
        scratch: IO[bytes],
    ) -> None:
        self.plan, self.task, self.layout = plan, task, layout
        self.figures, self.cases = figures, cases
        self.models = [model.name for model in plan.models]
        judged = plan.judged(task) if figures.comparing else []
        self.pairs = [(self.models[a], self.models[b]) for a, b in judged]
        self._numbers = NumberStore(scratch, layout.samples)

        def meter(model: int | None, endpoint: Endpoint | None, is_user: bool = False) -> Meter:
            receipts = [each for each in spent if (each.model, each.is_user) == (model, is_user)]
            price = endpoint.price if endpoint else None
            return Meter(self._numbers, (model, is_user), price, receipts)

        user = task.user.endpoint if task.user else None
        self.counts = {
            model.name: ModelCounts(meter(number, model.endpoint), meter(number, user, True))
            for number, model in enumerate(plan.models)
        }
        self.judge_meter = meter(None, task.judge.endpoint if task.judge else None)
        self.outcomes: dict[tuple[str, str], Counter[str]] = {p: Counter() for p in self.pairs}
        self.first_place_won: Counter[bool] = Counter()
        self.longer_answer_won: Counter[bool] = Counter()
        self.in_chinese: Counter[bool] = Counter()
        self.signatures: dict[str, str] = {}
        self.categories, self.check_types = Groups(layout.samples), Groups(layout.samples)
        self.fingerprints = np.zeros(layout.samples, np.uint64)
        self.rule_checked = np.zeros(layout.samples, bool)
        # A sample is a cluster of its own until it names one.
        self.clusters = np.arange(layout.samples) if task.fields.cluster else None

    def add(self, chunk: Chunk, results: list[SampleResult]) -> None:
        for sample, result in zip(chunk.samples, results, strict=True):
            self._add_sample(sample, result)
            for answer in result.answers:
                self._add_answer(sample.position, answer)
            self._add_matches(result)
        for ((model,), position, _), score in chunk.scores.items():
            for label, counts in score.bleu.items():
                self._numbers.add_row(
                    ("bleu", self.models[model], label), position, [*counts, 1, 0]
                )
        for ((model,), _, _), reply in chunk.answers.items():
            counts_of_model = self.counts[self.models[model]]
            counts_of_model.meter.add(reply)
            if reply.conversation and (usage := reply.conversation.user_usage):
                has_failed = reply.error is not None
                counts_of_model.user_meter.add_usage(reply.position, usage, has_failed)
            if reply.captured is not None:
                counts_of_model.uncaptured.update(
                    self.plan.models[model].capture.keys() - reply.captured
                )
        for (models, _, _), verdict in chunk.verdicts.items():
            self.judge_meter.add(verdict)
            if self.pairs and not verdict.error:
                self._add_leanings(chunk, models, verdict)
        self.signatures |= chunk.signatures
        self._numbers.flush()

    def _add_sample(self, sample: SampleHead, result: SampleResult) -> None:
        content = to_json([result.id, result.input, result.reference])
        self.fingerprints[sample.position] = _hash(content)
        self.in_chinese[_HAN.search(str(result.input or result.reference)) is not None] += 1
        if self.clusters is not None and sample.cluster is not None:
            self.clusters[sample.position] = _hash(sample.cluster.encode()) >> 1
        if sample.category is not None:
            self.categories.add(sample.position, sample.category)
        if self.figures.hybrids:
            self.rule_checked[sample.position] = sample.rule_checked
            check_type = sample.check_type if sample.rule_checked else None
            self.check_types.add(sample.position, check_type or JUDGE)

    def _add_answer(self, position: int, answer: ScoredAnswer) -> None:
        model, counts = answer.model, self.counts[answer.model]
        self._numbers.add(("asked", model), position)
        counts.answers += 1
        counts.truncated += answer.truncated
        counts.errors += answer.error is not None
        if answer.answer is None:
            counts.unanswered += answer.error_cause not in _NOT_THE_MODELS
            counts.add_error(
                _source_of(answer.error_cause or ""), answer.error_cause or "", answer.error or ""
            )
            self._numbers.add(("failed call", model), position)
        for group, failure in answer.score_errors.items():
            counts.add_error(group, failure.cause, str(failure))
            self._numbers.add(("failed", model, group), position)
        for group, figures in answer.scores.items():
            for name, value in figures.items():
                self._numbers.add(("score", model, group, name), position, value)

    def _add_matches(self, result: SampleResult) -> None:
        for match in result.matches:
            outcomes = self.outcomes[match.a, match.b]
            outcomes[match.winner or "error"] += 1
            outcomes["inconsistent"] += match.inconsistent
            if match.winner:
                self._numbers.add(
                    ("match", match.a, match.b), result.position, POINTS[match.winner]
                )

    def _add_leanings(self, chunk: Chunk, pair: tuple[int, ...], verdict: Verdict) -> None:
        a, b = (chunk.answers.get(((m,), verdict.position, verdict.repeat)) for m in pair)
        for shown_first, winner in zip("ab", verdict.winners, strict=False):
            if winner != "tie":
                self.first_place_won[winner == shown_first] += 1
                if a and b and len(a.text) != len(b.text):
                    self.longer_answer_won[(winner == "a") == (len(a.text) > len(b.text))] += 1

    def asked(self, model: str) -> Mask:
        return self._numbers.counts(("asked", model)) > 0

    def answered(self, model: str) -> Mask:
        return self._numbers.counts(("asked", model)) > self._numbers.counts(("failed call", model))

    def series(self, model: str, figure: FigureKey) -> Series:
        info = self.figures.all()[figure]
        if info.kind == "bleu":
            totals = self._numbers.row_sums(("bleu", model, figure.group), bleu.COUNTS + 2)
            scored = totals[:, bleu.COUNTS]
        else:
            totals, scored = self._numbers.sums(("score", model, *figure))
        return Series(info, totals, scored, self._failures(model, figure), self.clusters)

    def head_to_head(self, a: str, b: str) -> Series | None:
        """The points of a against b, if the two met."""
        if (a, b) not in self.outcomes:
            other = self.head_to_head(b, a) if (b, a) in self.outcomes else None
            return other.opposite() if other else None
        points, games = self._numbers.sums(("match", a, b))
        info = self.figures.all()[WIN_RATE]
        return Series(info, points, games, np.zeros_like(games), self.clusters)

    def _failures(self, model: str, figure: FigureKey) -> Floats:
        """For each sample, the errors that cost it this figure."""
        failed = self._numbers.counts(("failed call", model))
        failed += self._numbers.counts(("failed", model, figure.group))
        if figure.group == REVIEW:
            return failed * self._due_for_review()
        if figure.group == JUDGE and figure != WIN_RATE:
            return failed * ~self.rule_checked
        if figure.group not in self.figures.hybrids:
            return failed
        if figure.name == "score" and not self.figures.comparing:
            return failed + self._numbers.counts(("failed", model, JUDGE))
        return failed * self.rule_checked

    def _due_for_review(self) -> Mask:
        reviews_all = self.task.review is not None and self.task.review.sample is None
        due = np.full(self.layout.samples, reviews_all)
        for case in self.cases:
            due[case.position] = not case.void
        return due


def _source_of(cause: str) -> str:
    source = cause.partition(": ")[0]
    return source if source in UNANSWERED else CALL


def _hash(content: bytes) -> int:
    return int.from_bytes(blake2b(content).digest()[:8])
