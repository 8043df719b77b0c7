"""Gives every scorer of a chunk its columns, and each sample its line."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from statistics import fmean

from evalbus_reporter.report.gathering.chunks import Chunk, Subject
from evalbus_reporter.report.gathering.matches import (
    Outcome,
    outcomes_of,
    over_matches,
    settle_by_judge,
    settle_by_rule,
    walkover,
)
from evalbus_reporter.report.gathering.panels import (
    ERRORS,
    NOT_DUE,
    add_what_they_said,
    panel_score,
)
from evalbus_reporter.report.gathering.task_figures import REVIEW, TaskFigures
from evalbus_shared.domain.chat import UNANSWERED
from evalbus_shared.domain.figures import CONVERSATION
from evalbus_shared.domain.marking import mark_samples
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import (
    Answer,
    Conversation,
    Failure,
    RatedCase,
    Rating,
    Score,
    ScoreChunk,
    ScoreColumns,
    Source,
    StoredExplanation,
)
from evalbus_shared.domain.plan import (
    JUDGE,
    CalledMetric,
    CalledScorer,
    Plan,
    PlannedJudge,
    PlannedMetric,
    PlannedModel,
    PlannedTask,
)
from evalbus_shared.domain.sample_lines import SampleMatch, StoredAnswer, StoredSample
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.scores import empty_answers_score
from evalbus_shared.domain.steps import Halt
from evalbus_shared.domain.text.album import Album
from evalbus_shared.domain.text.dialogue import calls_in, is_empty, turns_of
from evalbus_shared.domain.text.prompting import text_of


@dataclass
class ModelColumns:
    """One model's answers, their lines, and by label their scores. All go by number."""

    answers: dict[int, Answer]
    lines: dict[int, StoredAnswer]
    scores: dict[str, ScoreColumns] = field(default_factory=lambda: defaultdict(ScoreColumns))


@dataclass
class Joined:
    """In the order of the plan's models, and of the chunk's samples."""

    models: list[ModelColumns]
    samples: list[StoredSample]


class Joiner:
    """Work that a stopped endpoint left undone is an error. Other missing work is left out."""

    def __init__(
        self, plan: Plan, task: PlannedTask, halts: list[Halt], cases: list[RatedCase]
    ) -> None:
        self.figures = TaskFigures(plan, task)
        self.plan = plan
        self.task = task
        self._pairs = plan.pairs_in(task)
        self._panels = [each for each in task.panels().values() if each[0].mode == "score"]
        self._cases = {case.position: case for case in cases if not case.void}
        self._stopped = {
            halt.step.judge or halt.step.models: _never_asked(halt)
            for halt in halts
            if halt.kind == "endpoint"
        }

    def join(self, chunk: Chunk) -> Joined:
        models = [self._columns_of(chunk, model) for model in range(len(self.plan.models))]
        samples = self._lines_of(chunk.samples, models)
        for sample, line in zip(chunk.samples, samples, strict=True) if self._pairs else ():
            line.matches = self._matches(chunk, sample, models)
        for own in models:
            self.figures.discover(own.scores)
            for label, columns in own.scores.items():
                _put_on_lines(own.lines, label, columns)
        if lead := self.figures.lead():
            mark_samples(samples, lead, self.figures.all()[lead])
        return Joined(models, samples)

    def numbers_of(self, sample: Sample) -> range:
        """Those of its answers."""
        return range(sample.position * self.plan.repeats, (sample.position + 1) * self.plan.repeats)

    def _lines_of(self, samples: list[Sample], models: list[ModelColumns]) -> list[StoredSample]:
        task, answers = self.task.name, defaultdict(list)
        for own in models:
            for answer, line in zip(own.answers.values(), own.lines.values(), strict=True):
                answers[answer.position].append(line)
        return [
            StoredSample(
                task=task,
                id=sample.id,
                position=sample.position,
                answers=answers[sample.position],
                category=sample.category,
                input=sample.plain_input,
                images=Album().add_all(sample.images) if sample.images else None,
                reference=sample.check if self._is_by_rule(sample) else sample.reference,
            )
            for sample in samples
        ]

    def _columns_of(self, chunk: Chunk, model: int) -> ModelColumns:
        planned, answers = self.plan.models[model], chunk.answers.get(model, {})
        if stopped := self._stopped.get((model,)):
            answers = {
                number: answers.get(number) or Answer(sample.position, repeat, error=stopped)
                for sample in chunk.samples
                for repeat, number in enumerate(self.numbers_of(sample))
            }
        lines = {number: _line_of(answer, planned.name) for number, answer in answers.items()}
        own = ModelColumns(answers, lines)
        answered = {number: answer for number, answer in answers.items() if answer.error is None}
        for metric in self.task.metrics:
            own.scores[metric.label] = self._metrics_columns(chunk, metric, model, list(answered))
        samples = {sample.position: sample for sample in chunk.samples} if self._panels else {}
        for number, answer in answered.items():
            for panel in self._panels:
                self._add_panel(chunk, panel, model, number, samples[answer.position], own)
            if answer.conversation and self.task.conversation:
                figures = self._conversation(planned, answer, answer.conversation)
                own.scores[CONVERSATION].add(number, Score({**figures}))
            if answer.repeat == 0 and answer.position in self._cases:
                _add_ratings(own, number, self._cases[answer.position])
        return own

    def _metrics_columns(
        self, chunk: Chunk, metric: PlannedMetric, model: int, answered: list[int]
    ) -> ScoreColumns:
        if isinstance(metric, CalledMetric):
            called = ScoreColumns()
            for number in answered:
                called.add(number, self._judged(chunk, metric, (model,), number) or NOT_DUE)
            return called
        stored = chunk.by_rules.get(model, ScoreChunk())
        columns = stored.columns.get(metric.label)
        scored = [] if columns is None else stored.scored
        if columns is None or scored != answered:
            columns = (columns or ScoreColumns()).of_only(answered)
            for number in set(answered).difference(scored):
                columns.add(number, NOT_DUE)
        return columns

    def _add_panel(
        self,
        chunk: Chunk,
        panel: list[PlannedJudge],
        model: int,
        number: int,
        sample: Sample,
        own: ModelColumns,
    ) -> None:
        """The judge's score of a row without a rule is also `hybrid`'s."""
        label, says_nothing = panel[0].label, is_empty(own.answers[number])
        if label == JUDGE and self._is_by_rule(sample):
            own.scores[label].add(number, NOT_DUE)
            return
        if says_nothing and not panel[0].per_turn:
            given = [(judge, empty_answers_score(judge)) for judge in panel]
        else:
            judged = ((judge, self._judged(chunk, judge, (model,), number)) for judge in panel)
            given = [(judge, score) for judge, score in judged if score]
        add_what_they_said(own.lines[number], given)
        score = panel_score(panel, given)
        if says_nothing:  # A user's scale may run the other way, and a gate with `max` tell so.
            score = replace(score, empty=tuple(score.figures))
        own.scores[label].add(number, score)
        if label == JUDGE and (value := score.figures.get("score")) is not None:
            borrowed = Score({"score": value}, read=score.read, cause=score.cause)
            for hybrid in self.figures.hybrids:
                own.scores[hybrid].add(number, borrowed)

    def _judged(
        self, chunk: Chunk, judge: CalledScorer, seen: Subject, number: int
    ) -> Score | None:
        score = chunk.by_judges.get((judge.id, seen), {}).get(number)
        if score is None and (stopped := self._stopped.get(judge.id)):
            return Score(error=stopped)
        return score

    def _is_by_rule(self, sample: Sample) -> bool:
        """A rescore may have taken `hybrid` away."""
        return sample.rule_checked and bool(self.figures.hybrids)

    def _conversation(
        self, model: PlannedModel, answer: Answer, conversation: Conversation
    ) -> dict[str, float]:
        """A log does not say which results were errors, or what ended it, so those are left out."""
        messages = conversation.messages[conversation.opening :]
        figures: dict[str, float] = {
            "turns": len(turns_of(conversation)),
            "calls": sum(message.role == "assistant" for message in messages),
            "tool_calls": len(calls_in(messages)),
        }
        if model.prompted is None:
            return figures
        figures["tool_errors"] = sum(message.extra("is_error") is True for message in messages)
        figures["max_calls"] = float(answer.finish == "max_calls")
        if self.task.user and self.task.user.stop:
            last = conversation.messages[-1]
            said = text_of(last) if last.role == "user" else ""
            figures[UNANSWERED] = float(self.task.user.stops_with_more(said))
        price, usage = model.prompted.price, answer.usage
        # A reply that was reused cost nothing, and would make the model look cheap.
        if price and usage and usage.tokens.is_known and not self.plan.reuse:
            figures["cost"] = price.of(usage.tokens)
        return figures

    def _matches(
        self, chunk: Chunk, sample: Sample, models: list[ModelColumns]
    ) -> list[SampleMatch]:
        """It also gives each answer its score from them."""
        matches = []
        outcomes: dict[tuple[int, int], list[Outcome]] = defaultdict(list)
        for pair in self._pairs:
            a, b = (models[model] for model in pair)
            for number in self.numbers_of(sample):
                if number not in a.answers or number not in b.answers:
                    continue
                match, score = self._match(chunk, sample, pair, number, (a, b))
                if match.winner or match.error:
                    matches.append(match)
                    for model, outcome in zip(pair, outcomes_of(match, score), strict=True):
                        outcomes[model, number].append(outcome)
        for (model, number), own in outcomes.items():
            if (answer := models[model].answers[number]).error is None:
                models[model].scores[JUDGE].add(number, over_matches(own, is_empty(answer)))
        return matches

    def _match(
        self,
        chunk: Chunk,
        sample: Sample,
        pair: Subject,
        number: int,
        sides: tuple[ModelColumns, ModelColumns],
    ) -> tuple[SampleMatch, Score | None]:
        """One that the budget left unjudged has neither a winner nor an error."""
        a, b = (side.answers[number] for side in sides)
        first, second = (self.plan.models[model].name for model in pair)
        match, score = SampleMatch(a=first, b=second, repeat=a.repeat, reasons=[]), None
        if a.error or b.error:
            match.error = say("cause.no_answer_from", model=first if a.error else second)
        elif self._is_by_rule(sample):
            by_rule = (side.scores[self.figures.hybrids[0]].figures for side in sides)
            settle_by_rule(match, *(figures.get("score", {}).get(number) for figures in by_rule))
        else:
            assert self.task.comparer
            if score := walkover(a, b) or self._judged(chunk, self.task.comparer, pair, number):
                settle_by_judge(match, score)
        return match, score


def _line_of(answer: Answer, model: str) -> StoredAnswer:
    line = StoredAnswer(
        model=model,
        repeat=answer.repeat,
        answer=None if answer.error else answer.text,
        truncated=answer.truncated,
        reasoning=answer.reasoning,
        usage=answer.usage,
        finish=answer.finish,
        tool_calls=answer.tool_calls,
        text=answer.words,
        captured=answer.captured,
        transcript=answer.conversation.messages if answer.conversation else None,
    )
    if answer.error:
        line.fail(str(answer.error), answer.error.cause)
        if answer.error.traceback:
            line.explanations[answer.error.source.value] = StoredExplanation(
                reason=answer.error.traceback
            )
    return line


def _put_on_lines(lines: dict[int, StoredAnswer], label: str, columns: ScoreColumns) -> None:
    """An error is also the answer's, unless its scorer counts its own."""
    for name, column in columns.figures.items():
        for number, value in column.items():
            lines[number].scores.setdefault(label, {})[name] = value
    for number, explanation in columns.explanations.items():
        lines[number].explanations[label] = explanation
    for number, error in columns.errors.items():
        line = lines[number]
        line.score_errors[label] = error
        if line.error is None and number not in columns.figures.get(ERRORS, ()):
            line.fail(say("common.at", place=label, problem=error), error.cause)


def _never_asked(halt: Halt) -> Failure:
    failure = Failure(cause=say("cause.never_asked"), detail=halt.reason)
    return failure.of(Source.USER) if halt.is_users else failure


def _add_ratings(own: ModelColumns, number: int, case: RatedCase) -> None:
    line = own.lines[number]
    line.ratings = [rating for rating in case.ratings if rating.model == line.model]
    line.overruled = [rating for rating in case.overruled if rating.model == line.model]
    scores = _mean_scores(line.ratings) | _mean_scores(line.overruled)
    own.scores[REVIEW].add(number, Score({**scores}))


def _mean_scores(ratings: list[Rating]) -> dict[str, float]:
    criteria = dict.fromkeys(name for rating in ratings for name in rating.scores)
    return {name: fmean(r.scores[name] for r in ratings if name in r.scores) for name in criteria}
