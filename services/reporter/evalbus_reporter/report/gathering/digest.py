"""What one chunk adds to a report. It blocks, and can run in another process."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path

import numpy as np

from evalbus_reporter.report.gathering.chunks import Chunk, ChunkFiles, Subject
from evalbus_reporter.report.gathering.counts import Consumption, Counts, compared_pairs
from evalbus_reporter.report.gathering.joining import Joiner, ModelColumns
from evalbus_reporter.report.gathering.labels import Labeller
from evalbus_reporter.report.gathering.matches import POINTS
from evalbus_reporter.report.gathering.numbers import NumberKey
from evalbus_reporter.report.gathering.pages import Lines
from evalbus_reporter.report.gathering.rows import OtherColumns
from evalbus_reporter.report.gathering.task_figures import TaskFigures
from evalbus_reporter.stats.base import Floats
from evalbus_reporter.stats.causes import code_of_cause
from evalbus_shared.domain.chat import FILTERED
from evalbus_shared.domain.figures import CONVERSATION, MOST_TURNS_LISTED
from evalbus_shared.domain.outputs import Answer, Score, ScoreColumns, Source, Usage
from evalbus_shared.domain.plan import JUDGE, PlannedModel
from evalbus_shared.domain.sample_lines import StoredSample
from evalbus_shared.domain.samples import Sample, TaskLayout
from evalbus_shared.domain.text.refusals import was_blocked
from evalbus_shared.views.lookup_writing import Facts

_HAN = re.compile("[\u4e00-\u9fff]")


@dataclass
class Digest:
    """The last four are by position, and have only the samples that they apply to."""

    counts: Counts
    figures: TaskFigures
    lines: Lines
    numbers: list[tuple[NumberKey, Floats]] = field(default_factory=list)
    signatures: dict[str, str] = field(default_factory=dict)
    clusters: dict[int, int] = field(default_factory=dict)
    categories: dict[int, str] = field(default_factory=dict)
    check_types: dict[int, str] = field(default_factory=dict)
    rule_checked: list[int] = field(default_factory=list)


def digest_chunk(joiner: Joiner, layout: TaskLayout, files: ChunkFiles, lines: Path) -> Digest:
    """The samples' lines go to that file."""
    facts = Facts([model.name for model in joiner.plan.models], joiner.plan.repeats)
    digester = _Digester(joiner, layout, Lines(lines, facts))
    for part in files.parts():
        digester.add(part)
    return digester.digest


class _Digester:
    def __init__(self, joiner: Joiner, layout: TaskLayout, lines: Lines) -> None:
        self._other_columns = OtherColumns(joiner.plan, joiner.task, layout.columns)
        self._joiner = joiner
        self._plan = joiner.plan
        self._may_be_chinese = layout.language == "zh"
        self._counts = Counts.none(joiner.plan, joiner.task)
        pairs = compared_pairs(joiner.plan, joiner.task)
        self._outcomes = dict(zip(pairs, self._counts.outcomes, strict=True))
        self._labeller = Labeller(
            self._plan, joiner.task, joiner.figures, self._counts.unusable_labels
        )
        self.digest = Digest(self._counts, joiner.figures, lines)

    def add(self, chunk: Chunk) -> None:
        joined = self._joiner.join(chunk)
        for sample, line in zip(chunk.samples, joined.samples, strict=True):
            self._add_facts(sample, line)
            self._other_columns.add_to(line, sample)
        self.digest.numbers += self._labeller.entries(chunk.samples, joined)
        self.digest.lines.add([line for line in joined.samples if line.answers])
        self._add_matches(joined.samples)
        for model, own in zip(self._plan.models, joined.models, strict=True):
            self._add_answers(model.name, own)
            for label, columns in own.scores.items():
                self._add_scores(model.name, label, columns)
        for number, answers in chunk.answers.items():
            self._add_calls(self._plan.models[number], answers)
        for (judge, seen), scores in chunk.by_judges.items():
            if judge in self._counts.judges:  # and is no metric
                self._add_judges_calls(judge, scores)
            if len(seen) > 1:
                self._add_leanings(chunk, seen, scores)
        for scored in chunk.by_rules.values():
            self.digest.signatures |= scored.signatures

    def _note(
        self, key: NumberKey, numbers: Collection[int], values: Sequence[object] = ()
    ) -> None:
        """A value, or a row of them, for each of those answers. Without any, each is 1."""
        if numbers:
            positions = np.fromiter(numbers, np.int64, len(numbers)) // self._plan.repeats
            columns = np.array(values, float) if values else np.ones(len(numbers))
            self.digest.numbers.append((key, np.column_stack([positions, columns])))

    def _note_each(self, entries: Iterable[tuple[NumberKey, int, float]]) -> None:
        """Each is a key, an answer's number and a value."""
        by_key: dict[NumberKey, list[tuple[int, float]]] = defaultdict(list)
        for key, number, value in entries:
            by_key[key].append((number, value))
        for key, own in by_key.items():
            self._note(key, *zip(*own, strict=True))

    def _add_facts(self, sample: Sample, line: StoredSample) -> None:
        digest, position = self.digest, sample.position
        if self._may_be_chinese:
            self._counts.in_chinese[_HAN.search(str(line.input or line.reference)) is not None] += 1
        if sample.cluster is not None:
            digest.clusters[position] = _hash(sample.cluster.encode()) >> 1
        if sample.category is not None:
            digest.categories[position] = sample.category
        if digest.figures.hybrids:
            check_type = sample.check_type if sample.rule_checked else None
            digest.check_types[position] = check_type or JUDGE
            if sample.rule_checked:
                digest.rule_checked.append(position)

    def _add_matches(self, samples: list[StoredSample]) -> None:
        points: list[tuple[NumberKey, int, float]] = []
        for sample in samples if self._outcomes else ():
            for match in sample.matches:
                outcomes = self._outcomes[match.a, match.b]
                outcomes[match.winner or "error"] += 1
                outcomes["inconsistent"] += match.inconsistent
                if match.winner:
                    number = sample.position * self._plan.repeats + match.repeat
                    points.append((("match", match.a, match.b), number, POINTS[match.winner]))
        self._note_each(points)

    def _add_answers(self, model: str, own: ModelColumns) -> None:
        counts, unanswered = self._counts.models[model], []
        counts.answers += len(own.answers)
        for number, line in own.lines.items():
            counts.truncated += line.truncated
            counts.filtered += was_blocked(own.answers[number])
            counts.errors += line.error is not None
            if error := own.answers[number].error:
                source = Source.MODEL if error.source.is_adapter else error.source
                counts.unanswered += not error.source.is_adapter
                counts.add_error(source.value, error.cause, str(error))
                unanswered.append(number)
            for label, failure in line.score_errors.items():
                counts.add_error(label, failure.cause, str(failure))
        self._note(("asked", model), own.answers)
        self._note(("failed call", model), unanswered)
        if self.digest.figures.per_turn and CONVERSATION in own.scores:
            self._note_each(
                (("turn", model, str(turn)), number, 1)
                for number, turns in own.scores[CONVERSATION].figures["turns"].items()
                for turn in range(1, min(int(turns), MOST_TURNS_LISTED) + 1)
            )

    def _add_scores(self, model: str, label: str, columns: ScoreColumns) -> None:
        for name, column in columns.figures.items():
            self._note(("score", model, label, name), column, [*column.values()])
        self._note(("failed", model, label), columns.errors)
        bleu_counts = [(*counts, 1, 0) for counts in columns.bleu.values()]
        self._note(("bleu", model, label), columns.bleu, bleu_counts)
        causes = {number: why.cause for number, why in columns.explanations.items() if why.cause}
        self._note(("cause", model, label), causes, [*map(code_of_cause, causes.values())])
        self._counts.causes.update(causes.values())
        self._note_each(
            (("not applicable", model, label, name), number, 1)
            for number, names in columns.not_applicable.items()
            for name in names
        )
        self._note_each(
            (("empty", model, label, name), number, columns.figures[name][number])
            for number, names in columns.empty.items()
            for name in set(names)
            if number in columns.figures.get(name, ())
        )

    def _add_calls(self, model: PlannedModel, answers: dict[int, Answer]) -> None:
        counts = self._counts.models[model.name]
        own, users = {}, {}
        for number, answer in answers.items():
            if answer.usage:
                own[number] = answer.usage, answer
                if answer.unknown_finish:
                    counts.own.unknown_finishes[answer.unknown_finish] += 1
            if answer.conversation and answer.conversation.user_usage:
                users[number] = answer.conversation.user_usage, answer
            if answer.captured is not None:
                counts.uncaptured.update(model.capture.keys() - answer.captured)
        self._meter(counts.own, ("model", model.name), own)
        self._meter(counts.users, ("user", model.name), users)

    def _add_judges_calls(self, judge: str, scores: dict[int, Score]) -> None:
        counts = self._counts.judges[judge]
        called = {number: (score.usage, score) for number, score in scores.items() if score.usage}
        finishes = (score.unknown_finish for _, score in called.values())
        counts.unknown_finishes.update(filter(None, finishes))
        self._meter(counts, (JUDGE, judge), called)

    def _meter(
        self,
        counts: Consumption,
        who: NumberKey,
        records: Mapping[int, tuple[Usage, Answer | Score]],
    ) -> None:
        timed = {}
        for number, (usage, record) in records.items():
            counts.add(usage, has_failed=record.error is not None)
            is_blocked = isinstance(record, Answer) and record.finish == FILTERED
            # A quick refusal would flatter the latency.
            if not (usage.reused or record.error or is_blocked):
                timed[number] = usage
        for name in ("latency", "first_token", "token_time"):
            seconds = {
                n: s for n, usage in timed.items() if (s := getattr(usage, name)) is not None
            }
            self._note((name, *who), seconds, [*seconds.values()])
        tokens, numbers, starts, ends = {}, [], [], []
        for number, usage in timed.items():
            if usage.sent_at and usage.latency:
                tokens[number] = usage.output_tokens or 0
                for start, length in [*(usage.earlier_calls or []), (usage.sent_at, usage.latency)]:
                    numbers.append(number)
                    starts.append(start)
                    ends.append(start + length)
        self._note(("timed tokens", *who), tokens, [*tokens.values()])
        self._note(("call start", *who), numbers, starts)
        self._note(("call end", *who), numbers, ends)

    def _add_leanings(self, chunk: Chunk, pair: Subject, scores: dict[int, Score]) -> None:
        for number, score in scores.items():
            a, b = (chunk.answers.get(model, {}).get(number) for model in pair)
            for shown_first, winner in zip("ab", score.winners, strict=False):
                if winner != "tie":
                    self._counts.first_place_won[winner == shown_first] += 1
                    if a and b and len(a.text) != len(b.text):
                        is_longer = (winner == "a") == (len(a.text) > len(b.text))
                        self._counts.longer_answer_won[is_longer] += 1


def _hash(content: bytes) -> int:
    return int.from_bytes(blake2b(content).digest()[:8])
