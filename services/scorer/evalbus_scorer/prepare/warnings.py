"""What may be a mistake in a row, though a run can go on with it. Each warning becomes a note."""

from collections.abc import Collection, Iterator

from evalbus_scorer.datasets.columns import USUAL_COLUMNS
from evalbus_scorer.prepare.alignment import id_columns
from evalbus_scorer.prepare.fields import present_among
from evalbus_scorer.prepare.findings import listed
from evalbus_scorer.prepare.row_shape import RowShape
from evalbus_scorer.prepare.sending import Sending
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import CAPTURED
from evalbus_shared.domain.plan import USUAL_ANSWER_COLUMN, Plan, PlannedTask, Prompt
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import RubricSpec
from evalbus_shared.domain.text.grading import places_read_by, variables_in
from evalbus_shared.domain.text.jsonpaths import find_column
from evalbus_shared.domain.text.prompting import Templates, has_images, templates_of


class Warnings:
    """For rows of one shape. What depends only on the columns is worked out once."""

    def __init__(
        self, plan: Plan, task: PlannedTask, shape: RowShape, columns: Collection[str]
    ) -> None:
        self._task = task
        self._is_a_run = bool(plan.models)  # A benchmark's entrants may bring a prompt.
        is_offered_tools = task.tools or task.fields.tools or task.environment
        self._needs_tools = not is_offered_tools and any(
            m.name == "tool_calls" for m in task.metrics
        )
        answers = [m.field or USUAL_ANSWER_COLUMN for m in plan.models if m.endpoint is None]
        named = [*answers, *(metric.reads for metric in task.metrics if metric.reads)]
        named += [place for judge in task.judges for place in places_read_by(judge)]
        named += [n for judge in task.judges if judge.grading for n in variables_in(judge.grading)]
        named += [task.choices] if task.choices else []
        spoken_for = {*shape.places.values(), *shape.scored_against, *shape.rivals}
        spoken_for |= {find_column(dict.fromkeys(columns), name) or name for name in named}
        if task.user:
            of_the_user = Templates.of(Prompt(system=task.user.prompt), task.user.endpoint)
            spoken_for |= set(filter(of_the_user.uses, columns))
        unread = present_among(dict.fromkeys(columns), USUAL_COLUMNS["input"])
        self._passed_over = [
            name for name in unread if task.fields.turns and name not in spoken_for
        ]
        self._sendings = [
            Sending(templates, columns, shape.places, spoken_for)
            for templates in templates_of(plan, task)
        ]
        self._hides_captured = CAPTURED in columns and any(model.capture for model in plan.models)
        self._by_rubric = [
            (judge, judge.rubric, Templates.of(Prompt(), judge.endpoint))
            for judge in task.judges
            if judge.rubric
        ]
        others = {*columns} - spoken_for - {*id_columns(columns)}
        self._other_columns = [name for name in columns if name in others]

    def about(self, sample: Sample) -> dict[str, None]:
        """In order, and each once though several models raise it."""
        notes: list[str] = []
        for sending in self._sendings:
            if self._is_a_run:
                sending.check(sample, self._needs_tools)
            notes += sending.warnings(sample)
        notes += self._on_scoring(sample)
        for judge, rubric, body in self._by_rubric:
            if not (sample.rule_checked and self._task.leaves_rows_to_rules(judge)):
                notes += self._on_judging(sample, rubric, body)
        return dict.fromkeys(notes)

    def _on_scoring(self, sample: Sample) -> Iterator[str]:
        if self._passed_over and not self._task.fields.input:
            yield say("doubt.first_turn_is_input", columns=listed(self._passed_over))
        if self._hides_captured:
            yield say("doubt.captured_hidden")
        if self._task.fields.cluster and sample.cluster is None:
            yield say("doubt.no_cluster")

    def _on_judging(self, sample: Sample, rubric: RubricSpec, body: Templates) -> Iterator[str]:
        shows_question = rubric.include_question is not False
        if shows_question and has_images(sample) and not body.has("messages"):
            yield say("doubt.judge_without_images")
        if rubric.name == "faithfulness" and not rubric.context:
            yield from self._on_material(sample, shows_question)

    def _on_material(self, sample: Sample, shows_question: bool) -> Iterator[str]:
        texts = [name for name in self._other_columns if _is_text(sample.row.get(name))]
        if texts:
            yield say("doubt.context_unseen", columns=listed(texts), column=texts[0])
        elif not shows_question:
            yield say("doubt.no_context")


def _is_text(cell: object) -> bool:
    return isinstance(cell, str | list | dict) and bool(cell)
