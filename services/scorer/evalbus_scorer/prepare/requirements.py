"""What a sample must have before any model is called. Each refusal says how to mend it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from evalbus_scorer.datasets.rows import Cells
from evalbus_scorer.metrics.references import check_one_for_each_turn, check_sample
from evalbus_scorer.prepare.blame import Keys, blamed
from evalbus_scorer.prepare.chat_input import with_reply_marked
from evalbus_scorer.prepare.fields import is_at
from evalbus_scorer.prepare.row_shape import RowShape
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.calling.protocols.base import WireProtocol
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.plan import (
    JUDGE,
    Plan,
    PlannedConversation,
    PlannedJudge,
    PlannedModel,
    PlannedTask,
    Prompt,
)
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.base import suggest
from evalbus_shared.domain.text import prompting
from evalbus_shared.domain.text.grading import (
    check_gradable,
    check_place,
    columns_of,
    needs_a_reference,
    variables_in,
)
from evalbus_shared.domain.text.jsonpaths import is_path
from evalbus_shared.domain.text.replies import as_text

_MARK = "7301946582"  # No filter of a template changes digits.


class _Asked(NamedTuple):
    model: PlannedModel
    prompter: prompting.Prompter
    protocol: WireProtocol
    templates: prompting.Templates


@dataclass(frozen=True)
class Requirements:
    task: PlannedTask
    asked: list[_Asked]
    models: list[PlannedModel]
    keys: Keys

    @classmethod
    def of(cls, plan: Plan, task: PlannedTask) -> Self:
        asked: dict[object, _Asked] = {}
        for model in plan.models:
            if endpoint := model.prompted:
                prompter = prompting.Prompter.of(plan, model, task)
                # Models that would be sent the same messages in the same way are checked once.
                way = repr((prompter.prompt, endpoint.protocol, endpoint.body))
                templates = prompting.Templates.of(prompter.prompt, endpoint)
                asked.setdefault(way, _Asked(model, prompter, protocol_for(endpoint), templates))
        return cls(task, list(asked.values()), plan.models, Keys.of(plan, task))

    def check(self, sample: Sample, shape: RowShape) -> None:
        for label, place in shape.references.items():
            if not (is_at(sample.whole_row(0), place) if place else sample.reference is not None):
                raise self._missing(sample, say("row.the_metric", label=label), "reference", place)
        check_sample(self.task, sample)
        for asked in self.asked:
            try:
                _check_request(asked, sample)
            except InvalidInputError as error:
                raise self._about_the_request(error, asked, sample, shape) from None
            if asked.templates.names:
                _check_reply_is_unsent(asked, sample)
            if "row" in asked.templates.names:
                _check_row_is_unsent(asked, sample, shape.places.get("reference"))
        if self.task.conversation:
            _check_conversation(self.keys, self.task.conversation, sample)
        if not self.models:  # as when a benchmark is being published
            _check_own_prompt(self.keys, sample)
        self._check_scoring(sample, shape)

    def _check_scoring(self, sample: Sample, shape: RowShape) -> None:
        for metric in self.task.metrics:
            # A path may rightly find nothing, where nothing was retrieved.
            if metric.reads and not is_path(metric.reads):
                reader = say("row.the_metric", label=metric.label)
                key = say("row.its_option")
                try:
                    check_place(metric.reads, sample, self.task, self.models, reader, key)
                except InvalidInputError as error:
                    raise blamed(error, self.keys.metric(metric)) from None
        for judge in self.task.judges:
            if not (sample.rule_checked and self.task.leaves_rows_to_rules(judge)):
                try:
                    self._check_judged(judge, sample, shape)
                except InvalidInputError as error:
                    raise blamed(error, self.keys.judge(judge)) from None
        if not sample.rule_checked and self.task.has_hybrid and JUDGE not in self.task.panels():
            raise InvalidInputError(_why_unchecked(sample))

    def _check_judged(self, judge: PlannedJudge, sample: Sample, shape: RowShape) -> None:
        if judge.grading:
            check_gradable(judge, sample, self.task, self.models)
            if prompting.has_images(sample) and "input" in variables_in(judge.grading):
                _check_takes_images(judge, say("row.drop_input"))
            return
        self._check_question(judge, sample, shape)
        for column in judge.rubrics["en"].context:
            reader, key = say("row.any_judge"), say("row.rubrics_context")
            check_place(column, sample, self.task, self.models, reader, key)

    def _check_question(self, judge: PlannedJudge, sample: Sample, shape: RowShape) -> None:
        rubric, reader = judge.rubrics["en"], say("row.any_judge")
        if rubric.include_question is not False:
            if sample.question is None and not (sample.images or self.task.conversation):
                raise self._missing(sample, reader, "input", shape.places.get("input"))
            if prompting.has_images(sample):
                _check_takes_images(judge, say("row.drop_question"))
        if rubric.include_reference and sample.reference in (None, ""):
            raise self._missing(sample, reader, "reference", shape.places.get("reference"))

    def _about_the_request(
        self, error: InvalidInputError, asked: _Asked, sample: Sample, shape: RowShape
    ) -> InvalidInputError:
        """A row with no input lacks its turns, if the task has any. Else a template may be why."""
        turns = shape.places.get("turns")
        if sample.input is None and turns and not is_at(sample.row, turns):
            hint = suggest(turns, sample.row)
            problem = say("row.column_never_found", place=turns, key="fields.turns", hint=hint)
            return blamed(InvalidInputError(problem), self.keys.field("turns"))
        message = _unfillable(asked.prompter.prompt, sample)
        if message and (place := self.keys.prompt(asked.model, message)):
            return blamed(error, place)
        return blamed(error, self.keys.field("input")) if sample.input is None else error

    def _missing(
        self, sample: Sample, who: str, field: str, place: str | None
    ) -> InvalidInputError:
        values = {"part": say(f"row.part_{field}"), "reader": who, "key": f"fields.{field}"}
        if place:
            problem = say("row.missing_at", place=place, columns=columns_of(sample), **values)
        else:
            problem = say("row.missing", columns=columns_of(sample), **values)
        return blamed(InvalidInputError(problem), self.keys.field(field))


def _unfillable(prompt: Prompt, sample: Sample) -> str | None:
    """Which of its two messages cannot be made of this sample."""
    alone = {
        "system": Prompt(system=prompt.system, user=""),
        "user": Prompt(user=prompt.user or ""),
    }
    for message, part in alone.items():
        try:
            prompting.render_messages(part, sample)
        except InvalidInputError:
            return message
    return None


def _check_request(asked: _Asked, sample: Sample) -> None:
    if asked.prompter.sends_text_as_it_is(sample):
        return
    try:
        request = asked.prompter.first_request(sample, repeat=0)
        # Every protocol can express a plain text, and encoding it would only take time.
        if asked.prompter.has_custom_body or sample.images or isinstance(sample.input, list):
            asked.protocol.encode(request)
    except InvalidInputError as error:
        problem = say("row.for_model", model=asked.model.name, cause=error)
        raise InvalidInputError(_with_hint(problem, sample)) from None


def _check_reply_is_unsent(asked: _Asked, sample: Sample) -> None:
    """A template can reach a whole conversation by its column's name, with the reply at its end."""
    for column in filter(asked.templates.uses, prompting.visible_row(sample)):
        marked = with_reply_marked(sample.row[column], sample.reference, _MARK)
        if marked is not None and _sends_the_mark(asked, sample, {column: marked}):
            raise InvalidInputError(
                say("row.reply_in_template", model=asked.model.name, column=column)
            )


def _check_row_is_unsent(asked: _Asked, sample: Sample, column: str | None) -> None:
    """A template that sends a column which it cannot know of sends the row without choosing."""
    if column is None or column not in prompting.visible_row(sample):
        return
    if not _sends_the_mark(asked, sample, {_MARK: _MARK}):
        return
    if _sends_the_mark(asked, sample, {column: _MARK}):
        raise InvalidInputError(say("row.whole_row_sent", model=asked.model.name, column=column))


def _sends_the_mark(asked: _Asked, sample: Sample, marked: Cells) -> bool:
    trial = sample.replace(row=sample.row | marked)
    return _MARK in as_text(asked.protocol.encode(asked.prompter.first_request(trial, repeat=0)))


def _check_conversation(keys: Keys, conversation: PlannedConversation, sample: Sample) -> None:
    task = keys.task
    if len(sample.turns) >= conversation.max_calls:
        problem = say(
            "row.too_many_turns", count=len(sample.turns) + 1, limit=conversation.max_calls
        )
        raise blamed(InvalidInputError(problem), f"{keys.place}.max_calls")
    if conversation.user:
        try:
            prompting.render_user_prompt(conversation.user, sample)
        except InvalidInputError as error:
            raise blamed(error, f"{keys.place}.user.prompt") from None
    if any(each.per_turn and (each.rubric or needs_a_reference(each)) for each in task.judges):
        check_one_for_each_turn(sample.reference, task, sample)


def _check_own_prompt(keys: Keys, sample: Sample) -> None:
    """A row needs no input here, since a run may bring a prompt or only offline answers."""
    prompt = keys.task.prompt
    try:
        prompting.render_messages(Prompt(system=prompt.system, user=prompt.user or ""), sample)
    except InvalidInputError as error:
        hinted = InvalidInputError(_with_hint(str(error), sample))
        raise blamed(hinted, f"{keys.place}.prompt.{_unfillable(prompt, sample)}") from None


def _with_hint(problem: str, sample: Sample) -> str:
    return say("row.references_hidden", cause=problem) if sample.withheld else problem


def _check_takes_images(judge: PlannedJudge, remedy: str) -> None:
    if not protocol_for(judge.endpoint).takes_images:
        raise InvalidInputError(say("row.judge_takes_no_images", remedy=remedy))


def _why_unchecked(sample: Sample) -> str:
    if not (sample.check_type and sample.check and sample.check.strip()):
        return say("row.no_check")
    return say("row.unknown_check_type", check_type=sample.check_type[:100])
