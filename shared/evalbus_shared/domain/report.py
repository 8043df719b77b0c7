"""A run's report, and the blobs that hold it."""

from typing import Literal

from pydantic import Field, JsonValue

from evalbus_shared.domain.base import HasMessages, Message, Stored, Text
from evalbus_shared.domain.costs import CostBounds
from evalbus_shared.domain.plan import JUDGE, FigureInfo
from evalbus_shared.domain.runs import RunInputs, RunStatus
from evalbus_shared.domain.sample_lines import Causes
from evalbus_shared.domain.setup import RunSetup
from evalbus_shared.domain.specs.judging import Method


class Figure(Message):
    """A value with its 95% interval, over `n` samples. Over none, the value is null."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0


Metrics = dict[str, dict[str, Figure]]


class ErrorCause(HasMessages):
    """`source` is `model`, `user`, `environment`, or the label of a judge or a metric."""

    source: str
    cause: Text
    count: int
    example: Text = ""


class Percentiles(Message):
    """In seconds."""

    p50: float
    p90: float
    p95: float
    p99: float


class Spending(Message):
    """Tokens and cost are null when no reply told them. They leave out the `uncounted` calls."""

    calls: int = 0
    reused: int = Field(0, description="Replies taken from earlier runs, at no cost.")
    unknown: int = Field(0, description="Replies that came without their token counts.")
    unanswered: int = Field(0, description="Calls that got no reply, and may be billed.")
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = Field(0, description="Input tokens that were read from a cache.")
    cache_write_tokens: int = Field(0, description="Input tokens that were written to one.")
    cost: float | None = None
    cost_bounds: CostBounds | None = Field(None, description="Null if the cost is exact.")
    latency: Percentiles | None = None
    first_token: Percentiles | None = None
    token_time: Percentiles | None = Field(None, description="For each token after the first.")
    tokens_per_second: float | None = Field(
        None, description="Output tokens, over the time in which any call was under way."
    )

    @property
    def uncounted(self) -> int:
        return self.unknown + self.unanswered


class Result(HasMessages):
    """One model on one task. `errors` and `truncated` count answers, so repeats add up.

    An answer has an error when its call or a rule metric failed. The judge counts its own.
    """

    model: str
    task: str
    samples: int
    errors: int
    truncated: int
    filtered: int = Field(0, description="Answers with a block that was scored as a refusal.")
    left_out: int = Field(0, description="Samples not asked, because of `budget` or `stop`.")
    answers: int | None = Field(None, description="How many were asked for, repeats included.")
    unanswered: int = Field(0, description="Of those: failed calls and missing offline answers.")
    failed: int = Field(0, description="Answers that any error cost the task's figure.")
    unscored: int = Field(0, description="Answers that gave that figure nothing to score.")
    undecided: Text | None = Field(None, description="Why that figure cannot rank this model.")
    metrics: Metrics
    with_errors: Figure | None = Field(
        None, description="That figure with each missing score as the worst, if any is missing."
    )
    categories: dict[str, Metrics] = {}
    check_types: dict[str, Metrics] = {}
    causes: Causes = Field({}, description="By metric or judge: the answers with each cause.")
    error_causes: list[ErrorCause] = []
    usage: Spending | None = Field(None, description="Null for offline answers without tokens.")
    user_usage: Spending | None = Field(
        None, description="Of the simulated user that it talked to."
    )

    @property
    def lost(self) -> int:
        """The answers that count against `max_errors`."""
        return max(self.unanswered, self.failed)

    def figure(self, name: str) -> Figure:
        """By its full name, such as `rouge.rouge_l`."""
        return find_figure(self.metrics, name)

    def all_figures(self) -> dict[str, Figure]:
        """By full name, with pass@k."""
        groups = self.metrics.items()
        return {f"{group}.{name}": each for group, own in groups for name, each in own.items()}

    def errors_of(self, source: str) -> int:
        return sum(cause.count for cause in self.error_causes if cause.source == source)


def find_figure(metrics: Metrics, name: str) -> Figure:
    for metric, figures in metrics.items():
        for short_name, figure in figures.items():
            if f"{metric}.{short_name}" == name:
                return figure
    return Figure()


class Coverage(Message):
    """How many of the samples a comparison rests on."""

    compared: int
    samples: int

    @property
    def is_partial(self) -> bool:
        return self.compared < self.samples


class Comparison(Message):
    """`difference` is a minus b, over the `n` samples that both have."""

    task: str
    figure: str
    a: str
    b: str
    difference: float | None
    low: float | None
    high: float | None
    p: float | None = Field(description="With Holm's correction across this figure's pairs.")
    p_uncorrected: float | None
    n: int
    coverage: Coverage | None = Field(None, description="Of a's samples.")
    test: Literal["mcnemar", "paired_t", "paired_bootstrap", "sequential"]
    better: str | None = Field(
        None,
        description="The better model, if p is below 0.05 and its missing scores allow.",
    )
    a_score: float | None = Field(None, description="Over those samples, as is `b_score`.")
    b_score: float | None = None
    better_samples: int | None = Field(None, description="Those on which a does better than b.")
    worse_samples: int | None = None
    causes: Causes = Field({}, description="Of a's answers, among the `worse_samples`.")
    b_causes: Causes = Field({}, description="Of b's answers, among the `better_samples`.")
    b_task: str | None = Field(None, description="Between two runs, if b's task has another name.")


class Match(Message):
    """Two models before the judge, counted for a. `inconsistent` ties are among the `ties`."""

    task: str
    a: str
    b: str
    wins: int
    ties: int
    losses: int
    inconsistent: int
    errors: int = Field(description="Pairs without a verdict: a call or the judge failed.")
    win_rate: Figure


class Strength(Figure):
    """A Bradley-Terry rating. The mean is 1000, and 400 more means odds of ten to one."""

    model: str


class Confusion(Message):
    """`counts` has a row for each label and a column for each verdict, as `classes` has them."""

    classes: list[str] = Field(description="From the worst to the best, if they have an order.")
    counts: list[list[int]]
    unread: list[int] = Field(description="For each label, the answers that got no verdict.")


Doubt = Literal["labels_alike", "chance", "reversed", "commonest", "too_few", "not_random"]


class Calibration(Message):
    """A scorer against labels or reviewers, for one model. All scores are on the labels' scale."""

    model: str
    label: str = Field(JUDGE, description="The scorer's.")
    criterion: str = Field(description="The scorer's figure that is held against them.")
    against: str | None = Field(None, description="The column of labels. Null for reviewers.")
    scale: list[float] = Field(description="Empty for classes, which have no means either.")
    judge: Figure
    reviewers: Figure = Field(description="The mean of the labels.")
    corrected: Figure = Field(description="What the labellers would give on all samples.")
    bias: Figure = Field(description="The scorer minus the labels.")
    correlation: float | None
    agreement: Figure = Field(description="The share within an eighth of the scale.")
    kappa: Figure = Field(default_factory=Figure)
    agrees: Figure = Field(default_factory=Figure)
    caught: Figure = Field(default_factory=Figure)
    false_alarms: Figure = Field(default_factory=Figure)
    confusion: Confusion | None = None
    commonest: str | None = Field(None, description="The commonest label.")
    commonest_agrees: float | None = Field(None, description="What always giving it would get.")
    doubts: list[Doubt] = Field([], description="What these labels do not show.")

    @property
    def unread(self) -> int:
        return sum(self.confusion.unread) if self.confusion else 0


class ScorerComparison(Figure):
    """Two scorers on the same labels: a's figure minus b's, where both gave a verdict."""

    model: str
    against: str | None = Field(description="The column of labels. Null for reviewers.")
    figure: Literal["kappa", "agrees"]
    a: str
    b: str
    a_score: float | None
    b_score: float | None
    p: float | None = Field(description="With Holm's correction across this figure's pairs.")
    test: Literal["mcnemar", "paired_t", "paired_bootstrap"]
    better: str | None = Field(description="If p is below 0.05 and its unread verdicts allow.")


class CorrectedComparison(Figure):
    """Two models on a task's lead figure, as the labels correct it: a's minus b's."""

    a: str
    b: str
    p: float | None = Field(description="With Holm's correction across the pairs.")
    better: str | None = Field(description="If p is below 0.05.")


class MetricReport(Message):
    label: str
    calibrations: list[Calibration] = []


class JudgeReport(Message):
    name: str
    mode: Literal["score", "compare"]
    rubric: str = Field(description="Empty for a judge with another `method`.")
    label: str = JUDGE
    method: Method = "rubric"
    usage: Spending
    first_place_rate: Figure | None = Field(None, description="Of the verdicts with a winner.")
    longer_answer_rate: Figure | None = Field(None, description="Of the verdicts with a winner.")
    ratings: list[Strength] = Field([], description="Best first, for three or more models.")
    calibrations: list[Calibration] = []


class PanelReport(Message):
    """How far several judges agree, over the samples that all of them scored."""

    label: str
    judges: list[str]
    alpha: float | None = Field(description="Krippendorff's, at the interval level.")
    calibrations: list[Calibration] = []


class Alpha(Message):
    """Krippendorff's alpha at each level of measurement. Null where it is not defined."""

    nominal: float | None = None
    ordinal: float | None = None
    interval: float | None = None
    ratio: float | None = None


class ReviewerScores(Message):
    """First scores, by criterion. A second review does not change them."""

    reviewer: str
    model: str
    scores: dict[str, Figure]


class Replacement(Message):
    old: str
    new: str
    kept: int = Field(0, description="Cases on which the scores of `old` count.")
    dropped: int = Field(0, description="Cases that `old` finished, and on which they do not.")


class ReviewReport(Message):
    cases: int
    void: int
    doubtful: int
    overruled: int
    alpha: dict[str, Alpha] = Field(description="By criterion.")
    reviewers: list[ReviewerScores]
    sent_back: int = 0
    replacements: list[Replacement] = []


class StopReport(Message):
    """What the `stop` rule did. Its intervals stay valid however often the data was looked at."""

    figure: str
    stopped: bool = Field(description="Whether the task ended early.")
    samples: int = Field(description="How many were used.")
    calls_saved: int = Field(description="For the other samples, less those sent already.")
    better: str | None = None
    difference: Figure | None = Field(None, description="The first model minus the second.")


class Tradeoff(Message):
    """One model of a sweep. `quality` is the task's figure, with each error as the worst score."""

    model: str
    quality: Figure
    cost: float | None = Field(description="For 1,000 answers. Null unless all of it is known.")
    latency: float | None = Field(description="The median, in seconds.")
    unbeaten: bool = Field(description="No other is really better in one, and worse in none.")


class TaskReport(HasMessages):
    name: str
    dataset: str
    samples: int
    sampled: bool = Field(False, description="Whether `sample` drew them from more rows.")
    left_out: int = Field(0, description="Of the rows that were read: by a filter or an adapter.")
    narrowed: bool = Field(
        False, description="Whether it has a filter, or `adapt_row` dropped rows."
    )
    repeated: list[str] = Field([], description="Offline models with an answer for each repeat.")
    clusters: int | None = Field(None, description="With `fields.cluster`: the independent draws.")
    figure: str | None = Field(description="The figure that the verdict rests on.")
    figures: dict[str, FigureInfo] = Field(description="By full name.")
    classes: dict[str, list[str]] = Field({}, description="Of each judge that only classifies.")
    columns: dict[str, str] = Field({}, description="The column that each field was read from.")
    signatures: dict[str, str] = Field({}, description="sacrebleu's, by metric.")
    notes: list[Text] = []
    judge: JudgeReport | None = None
    judges: list[JudgeReport] = Field([], description="One for each model under `judges`.")
    panels: list[PanelReport] = []
    metrics: list[MetricReport] = Field([], description="Those that have `against`.")
    calibration_figures: dict[str, FigureInfo] = Field(
        {}, description="By full name: `LABEL.kappa` and the like, which no single answer has."
    )
    scorer_comparisons: list[ScorerComparison] = []
    corrected_comparisons: list[CorrectedComparison] = []
    earlier_judges: Spending | None = Field(None, description="Those that a rescore replaced.")
    review: ReviewReport | None = None
    stop: StopReport | None = None
    sweep: list[Tradeoff] = Field([], description="With `vary`: each model that was called.")

    @property
    def all_judges(self) -> list[JudgeReport]:
        return [self.judge, *self.judges] if self.judge else self.judges

    @property
    def calibrations(self) -> list[Calibration]:
        held: list[MetricReport | JudgeReport | PanelReport] = [*self.metrics]
        held += [*self.all_judges, *self.panels]
        return [calibration for each in held for calibration in each.calibrations]

    def info_of(self, figure: str) -> FigureInfo | None:
        return self.figures.get(figure) or self.calibration_figures.get(figure)


class GateResult(HasMessages):
    """One gate on one model and task, with each error counted as the worst score."""

    task: str
    model: str
    figure: str
    outcome: Literal["passed", "failed", "undecided"]
    reason: Text
    measured: Figure = Field(description="The figure, or its difference from the baseline's.")
    min: float | None = None
    max: float | None = None
    not_worse_than: str | None = None
    margin: float = 0
    category: str | None = None
    paired: bool = True
    coverage: Coverage | None = Field(None, description="In a paired test against a baseline.")
    samples_needed: int | None = Field(
        None, description="About how many in all would tell, four times in five."
    )
    worse_samples: int | None = Field(None, description="In a paired test against a baseline.")
    causes: Causes = Field({}, description="Of the model's answers, among the `worse_samples`.")


class OverallScore(Figure):
    model: str


class Overall(Message):
    """The mean of the tasks' lead figures, each put on 0 to 1 with 1 the best.

    An error counts as the worst score. In a comparison, `task` and `figure` are both "overall".
    """

    tasks: list[str] = Field(description="Those that count. A note says why any other does not.")
    results: list[OverallScore]
    comparisons: list[Comparison]


class Report(Stored, HasMessages):
    format: int = Field(1, description="It rises only if a key changes its meaning.")
    id: str
    name: str
    description: str = ""
    labels: dict[str, str] = {}
    status: RunStatus
    revision: int = 1
    language: Literal["en", "zh"] = Field("en", description="Of the data, and of report.html.")
    repeats: int = 1
    max_errors: float | None = Field(None, description="Null for a run from before that key.")
    verdict: str = ""
    verdict_zh: str = ""
    models: list[str]
    tasks: list[TaskReport]
    results: list[Result]
    comparisons: list[Comparison] = []
    matches: list[Match] = []
    gates: list[GateResult] = []
    overall: Overall | None = Field(None, description="Only with several tasks.")
    notes: list[Text] = []
    setup: RunSetup | None = Field(None, description="Null if the report was stored without it.")

    @property
    def gates_passed(self) -> bool | None:
        return all(gate.outcome == "passed" for gate in self.gates) if self.gates else None

    def task(self, name: str) -> TaskReport:
        [task] = (task for task in self.tasks if task.name == name)
        return task

    def figure_names(self) -> list[str]:
        """Those of all tasks, each once."""
        return list(dict.fromkeys(name for task in self.tasks for name in task.figures))

    def results_of(self, task: str) -> list[Result]:
        return [result for result in self.results if result.task == task]

    def records(self) -> list[dict[str, JsonValue]]:
        """Flat rows for a data frame: one for each task, model and figure."""
        varied = {model.name: model.varied for model in self.setup.models} if self.setup else {}
        labels = {f"labels.{key}": value for key, value in self.labels.items()}
        return [
            {
                "run": self.id,
                "task": result.task,
                "model": result.model,
                "figure": name,
                **vars(figure),
                "errors": result.errors,
                **labels,
                **{f"vary.{key}": value for key, value in varied.get(result.model, {}).items()},
            }
            for result in self.results
            for name, figure in result.all_figures().items()
        ]

    def past_max_errors(self) -> list[Result]:
        if self.max_errors is None:
            return []
        asked = [(result, result.answers) for result in self.results if result.answers]
        return [each for each, n in asked if each.lost / n > self.max_errors]


Price = Literal["cost", "latency"]


class Plot(Message):
    """An SVG element with no style, script or words of its own. Text takes `currentColor`."""

    task: str
    kind: Literal["intervals", "matches", "ratings"]
    figure: str | None = None
    against: Price | None = Field(None, description="In a sweep, what the other axis shows.")
    svg: str


LookupParts = dict[str, tuple[int, int]]  # by name: where each starts, and its length


class SampleIndex(Stored):
    """Samples are numbered through the run, in dataset order, and sets of them are packed bits.

    A page is a blob of `SampleResult` lines, and `starts` has the number of each page's first.
    """

    pages: list[str]
    starts: list[int]
    tasks: dict[str, str]
    categories: dict[str, str]
    disagreeing: str
    answered: dict[str, str] = Field(description="By model, as are `wrong` and `failed`.")
    wrong: dict[str, str]
    failed: dict[str, str]
    mislabelled: dict[str, str] = Field({}, description="Empty in a report from before `against`.")
    lookup: str | None = Field(None, description="The key of the orders and the finer sets.")
    parts: LookupParts = Field({}, description="Of the `lookup`.")


class ReportFiles(Stored):
    """The blob that a report step gives, and `GetReportKey` names: the keys of all the others."""

    report: str
    samples: str
    series: dict[str, str] = Field(description="By task: each sample's figures, to compare with.")
    inputs: RunInputs
