"""One task's section of a report."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from evalbus_shared.domain.figures import direction_of
from evalbus_shared.domain.identity import label_of
from evalbus_shared.domain.messages import say, shortened
from evalbus_shared.domain.plan import JUDGE
from evalbus_shared.domain.report import (
    Comparison,
    Figure,
    Metrics,
    Percentiles,
    Report,
    Result,
    Spending,
    TaskReport,
    find_figure,
)
from evalbus_shared.domain.sample_lines import MOST_CAUSES_LISTED
from evalbus_shared.domain.scores import cause_text
from evalbus_shared.views.blocks import (
    Block,
    Blocks,
    Box,
    Cell,
    Drawing,
    Paragraph,
    Section,
    Span,
    Table,
    link_to,
    measured,
    named,
    notes,
    partly,
    small,
)
from evalbus_shared.views.calibration import calibration_sections
from evalbus_shared.views.numbers import (
    NO_VALUE,
    SHARE,
    cost,
    count,
    decimal,
    kind_of,
    number,
    p_value,
)
from evalbus_shared.views.plots import task_plots
from evalbus_shared.views.verdict import WIN_RATE, sentences, task_verdict

_MOST_CAUSES = 10
_LONGEST_EXAMPLE = 300


def task_section(report: Report, task: TaskReport, examples: Block | None = None) -> Section:
    view = _TaskView(report, task)
    blocks = [
        *view.opening(),
        *view.head_to_head(),
        view.sweep(),
        view.scores(),
        view.differences(),
        view.causes(),
        view.categories(),
        *view.classes_by_category(),
        view.groups(say("view.by_check_type"), [each.check_types for each in view.results]),
        *view.panels(),
        view.review(),
        *calibration_sections(report, task),
        view.errors(),
        view.spending(),
        examples,
        *(Paragraph(f"{label}: {text}", "small") for label, text in task.signatures.items()),
    ]
    return Section(task.name, blocks)


def columns_read(columns: dict[str, str]) -> str:
    read = [say("view.read_from", field=field, column=column) for field, column in columns.items()]
    return say("view.columns", columns=read)


def differences(comparisons: Sequence[Comparison], figure: str, kind: str | None = None) -> Table:
    rows: list[list[Cell]] = [
        [
            [say("view.pair", a=each.a, b=each.b), partly(each.coverage)],
            outcome(each.better and say("view.is_better", model=each.better)),
            *difference(each, kind),
            count(each.n),
        ]
        for each in comparisons
        if each.figure == figure
    ]
    heads: list[Cell] = [named(figure), say("view.outcome")]
    return Table(heads, [say("view.difference"), "p", "n"], rows, may_be_cut=True)


def difference(pair: Comparison, kind: str | None) -> list[Cell]:
    gap = Figure(value=pair.difference, low=pair.low, high=pair.high)
    return [measured(gap, kind, "+"), p_value(pair.p)]


def outcome(winner: str | None) -> Span:
    return Span(winner, "good") if winner else Span(say("view.gate_undecided"), "neutral")


class _TaskView:
    def __init__(self, report: Report, task: TaskReport) -> None:
        self.report = report
        self.task = task
        self.results = report.results_of(task.name)
        self.comparisons = [each for each in report.comparisons if each.task == task.name]
        self.plots = {
            plot.against or plot.figure or plot.kind: plot.svg for plot in task_plots(report, task)
        }

    def opening(self) -> Blocks:
        task = self.task
        facts = [say("view.samples_from", count=task.samples, dataset=task.dataset)]
        if task.clusters:
            facts.append(say("view.clusters", count=task.clusters))
        if task.columns:
            facts.append(columns_read(task.columns))
        verdict = Span(task_verdict(self.report, task), figures=task.figures)
        return [
            Paragraph(sentences(facts), "small"),
            Paragraph(verdict) if len(self.report.tasks) > 1 else None,
            *notes(task.notes),
            self._stop(),
        ]

    def _stop(self) -> Paragraph | None:
        if (stop := self.task.stop) is None:
            return None
        what = say("view.stop_unmet", figure=stop.figure)
        if stop.stopped:
            counts = {"used": stop.samples, "total": self.task.samples, "saved": stop.calls_saved}
            what = say("view.stop_met", figure=stop.figure, **counts)
        return Paragraph([Span(what, figures=[stop.figure]), say("view.stop_help")], "note")

    def _plot(self, subject: str | None, caption: Cell = "") -> Drawing | None:
        svg = self.plots.get(subject or "")
        return Drawing(svg, caption) if svg else None

    def _by_model(
        self, head: str, rows: Sequence[Sequence[Cell]], style: str = "", may_be_cut: bool = False
    ) -> Table:
        return Table([head], [result.model for result in self.results], rows, style, may_be_cut)

    def scores(self) -> Section:
        task, results = self.task, self.results
        names = dict.fromkeys(name for result in results for name in result.all_figures())
        rows: list[list[Cell]] = [
            [self._figure(name), *(self._score(result, name) for result in results)]
            for name in names
            if name not in task.calibration_figures
        ]
        rows.append([say("view.samples"), *(count(each.samples) for each in results)])
        rows.append([say("view.errors"), *(self._failed(e, e.errors) for e in results)])
        for title, counts in (
            (say("view.truncated"), [each.truncated for each in results]),
            (say("view.filtered"), [each.filtered for each in results]),
            (say("view.left_out"), [each.left_out for each in results]),
        ):
            if any(counts):
                rows.append([title, *map(count, counts)])
        # The bars of the matches have shown the win rates.
        lead = (
            self._plot(task.figure, named(task.figure or "")) if task.figure != WIN_RATE else None
        )
        table = self._by_model(say("view.figure"), rows, "scores")
        others = [self._plot(name, named(name)) for name in task.figures if name != task.figure]
        blocks: Blocks = [lead, table, Box("", others, say("view.other_plots"))]
        return Section(say("view.scores"), blocks, say("view.scores_help"))

    def _score(self, result: Result, name: str) -> Cell:
        figure, kind = result.figure(name), kind_of(self.task, name)
        is_over_some = kind != "count" and figure.n not in (0, result.samples)
        link = self._samples(**self._worst_first(name, result.model))
        return [
            *_linked(measured(figure, kind), link if figure.n else None),
            small(f"n {figure.n:,}") if is_over_some else None,
        ]

    def _samples(self, **wanted: str | None) -> str:
        """The link to those of this task, as this revision has them."""
        report = self.report
        place = {"revision": str(report.revision), "task": self.task.name}
        return link_to("runs", report.id, "samples", **place, **wanted)

    def _worst_first(self, figure: str, model: str | None = None) -> dict[str, str | None]:
        """No single answer has a figure such as pass@k, so that sorts nothing."""
        if (info := self.task.figures.get(figure)) is None:
            return {}
        is_rising = direction_of(info) > 0 and info.kind != "count" and not info.descriptive
        return {"sort": figure if is_rising else f"-{figure}", "sort_model": model}

    def _figure(self, name: str) -> Span:
        return replace(named(name), link=self._samples(**self._worst_first(name)))

    def _failed(self, result: Result, answers: int) -> Span:
        link = self._samples(model=result.model, only="failed")
        return Span(count(answers), link=link if answers else None)

    def differences(self) -> Section:
        task = self.task
        tables = {n: differences(self.comparisons, n, kind_of(task, n)) for n in task.figures}
        lead = tables.pop(task.figure or "", None)
        blocks: Blocks = [lead, Box("", list(tables.values()), say("view.other_figures"))]
        return Section(say("view.differences"), blocks, say("view.differences_help"))

    def causes(self) -> Section:
        totals = Counter[tuple[str, str]]()
        for result in self.results:
            for label, counts in result.causes.items():
                totals.update({(label, cause): answers for cause, answers in counts.items()})
        rows: list[list[Cell]] = [
            [
                [Span(cause_text(cause), link=self._with_cause(label, cause)), small(label)],
                *(self._answers_with(result, label, cause) for result in self.results),
            ]
            for (label, cause), _ in totals.most_common(_MOST_CAUSES)
        ]
        table = self._by_model(say("view.cause"), rows)
        return Section(say("view.causes"), [table], say("view.causes_help"))

    def _answers_with(self, result: Result, label: str, cause: str) -> Span:
        counts = result.causes.get(label, {})
        if cause not in counts:
            return Span("0" if len(counts) < MOST_CAUSES_LISTED else NO_VALUE)
        return Span(count(counts[cause]), link=self._with_cause(label, cause, result.model))

    def _with_cause(self, label: str, cause: str, model: str | None = None) -> str:
        """A figure names the scorer, where several give that cause."""
        by_label = (each for result in self.results for each in result.causes.items())
        is_shared = any(cause in counts and other != label for other, counts in by_label)
        figure = next((n for n in self.task.figures if label_of(n) == label), None)
        return self._samples(model=model, cause=cause, figure=figure if is_shared else None)

    def categories(self) -> Section | None:
        def link(category: str, model: str | None) -> str:
            order = self._worst_first(self.task.figure or "", model) if model else {}
            return self._samples(category=category, **order)

        return self.groups(say("view.by_category"), [e.categories for e in self.results], link)

    def groups(
        self,
        title: str,
        of_each: list[dict[str, Metrics]],
        link: Callable[[str, str | None], str | None] = lambda group, model: None,
    ) -> Section | None:
        if (lead := self.task.figure) is None:
            return None
        rows: list[list[Cell]] = []
        for name in dict.fromkeys(name for groups in of_each for name in groups):
            figures = [find_figure(groups.get(name, {}), lead) for groups in of_each]
            size = small(say("view.sample_count", count=max(figure.n for figure in figures)))
            cells = (
                _linked(measured(figure, kind_of(self.task, lead)), link(name, result.model))
                for figure, result in zip(figures, self.results, strict=True)
            )
            rows.append([[Span(name, link=link(name, None)), size], *cells])
        table = self._by_model(say("view.group"), rows, may_be_cut=True)
        return Section([title, "·", named(lead)], [table])

    def classes_by_category(self) -> Blocks:
        sections = []
        for label, classes in self.task.classes.items():
            rows: list[list[Cell]] = []
            for result in self.results:
                for category, metrics in result.categories.items():
                    shares = [find_figure(metrics, f"{label}.{name}") for name in classes]
                    size = small(say("view.sample_count", count=shares[0].n))
                    cells = (measured(share, SHARE) for share in shares)
                    group = Span(category, link=self._samples(category=category))
                    rows.append([result.model, [group, size], *cells])
            table = Table([say("view.model"), say("view.group")], classes, rows, may_be_cut=True)
            sections.append(Section([say("view.by_category"), "·", label], [table]))
        return sections

    def sweep(self) -> Section | None:
        if (lead := self.task.figure) is None:
            return None
        rates = {each.model: each.usage.tokens_per_second for each in self.results if each.usage}
        rows: list[list[Cell]] = [
            [
                [
                    f"{place}. {row.model}",
                    Span(say("view.unbeaten"), "good") if row.unbeaten else None,
                ],
                measured(row.quality, kind_of(self.task, lead)),
                cost(row.cost),
                decimal(row.latency, 3),
                decimal(rates.get(row.model), 1),
            ]
            for place, row in enumerate(self.task.sweep, start=1)
        ]
        prices = {"cost": say("view.sweep_cost"), "latency": say("view.sweep_latency")}
        heads: list[Cell] = [named(lead), *prices.values(), say("view.tokens_per_second")]
        plots = [
            self._plot(price, Span(say("view.axes", figure=lead, price=words), figures=[lead]))
            for price, words in prices.items()
        ]
        table = Table([say("view.model")], heads, rows)
        return Section(say("view.sweep"), [table, *plots], say("view.sweep_help"))

    def head_to_head(self) -> Blocks:
        matches = [match for match in self.report.matches if match.task == self.task.name]
        if not matches or (judge := self.task.judge) is None:
            return []
        rows: list[list[Cell]] = [
            [
                say("view.pair", a=match.a, b=match.b),
                " / ".join(map(count, (match.wins, match.ties, match.losses))),
                count(match.inconsistent),
                count(match.errors),
                measured(match.win_rate, SHARE),
            ]
            for match in matches
        ]
        heads = [say("view.record"), say("view.inconsistent"), say("view.errors")]
        blocks: list[Block | None] = [
            self._plot("matches", say("view.matches_legend")),
            Table([say("view.models")], [*heads, say("view.win_rate")], rows, may_be_cut=True),
        ]
        if (first := judge.first_place_rate) and first.n and (longer := judge.longer_answer_rate):
            shares = {"first": number(first.value, SHARE), "longer": number(longer.value, SHARE)}
            blocks.append(Paragraph(say("view.leanings", **shares), "small"))
        return [
            Section(say("view.ratings"), [self._plot("ratings")], say("view.ratings_help")),
            Section(say("view.matches"), blocks, say("view.matches_help", judge=judge.name)),
        ]

    def panels(self) -> Blocks:
        paragraphs = []
        for panel in self.task.panels:
            facts = {"label": panel.label, "judges": panel.judges, "alpha": number(panel.alpha)}
            if panel.label not in self.task.classes and panel.alpha is not None:
                paragraphs.append(Paragraph(say("view.panel", **facts)))
            figure = f"{panel.label}.agreement"
            if any(result.figure(figure).value not in (None, 1) for result in self.results):
                link = self._samples(only="split", figure=figure)
                paragraphs.append(
                    Paragraph(Span(say("samples.split", label=panel.label), link=link))
                )
        return paragraphs

    def review(self) -> Section | None:
        if (review := self.task.review) is None:
            return None
        rows: list[list[Cell]] = [
            [
                row.reviewer,
                row.model,
                *(measured(row.scores.get(n, Figure())) for n in review.alpha),
            ]
            for row in review.reviewers
        ]
        rows.append([say("view.alpha"), "", *(number(a.interval) for a in review.alpha.values())])
        counts = review.model_dump(include={"cases", "void", "doubtful", "overruled"})
        table = Table([say("view.reviewer"), say("view.model")], list(review.alpha), rows)
        blocks: Blocks = [Paragraph(say("view.cases", **counts)), table]
        return Section(say("view.review"), blocks, say("view.review_help"))

    def errors(self) -> Section:
        sources = {"model": say("view.call"), JUDGE: say("view.judge"), "user": say("view.user")}
        rows: list[list[Cell]] = [
            [
                result.model,
                sources.get(error.source, error.source),
                [error.cause, small(shortened(error.example, _LONGEST_EXAMPLE))],
                self._failed(result, error.count),
            ]
            for result in self.results
            for error in result.error_causes
        ]
        heads = [say("view.model"), say("view.source"), say("view.cause")]
        table = Table(heads, [say("view.count")], rows)
        return Section(say("view.errors_by_cause"), [table], say("view.errors_help"))

    def spending(self) -> Section:
        spenders = [
            *((each.model, each.usage) for each in self.results),
            *((say("view.user_of", model=each.model), each.user_usage) for each in self.results),
            *((f"{each.name} ({each.label})", each.usage) for each in self.task.all_judges),
            (say("view.earlier_judges"), self.task.earlier_judges),
        ]
        spent = [(name, usage) for name, usage in spenders if usage]
        return Section(say("view.spending"), [_costs(spent), _speeds(spent)])


def _linked(spans: list[Span], link: str | None) -> list[Span]:
    """The value leads there, and its interval does not."""
    return [replace(spans[0], link=link), *spans[1:]]


def _costs(spent: list[tuple[str, Spending]]) -> Table:
    rows = []
    for name, usage in spent:
        calls = [
            count(usage.calls),
            small(say("view.reused", count=usage.reused)) if usage.reused else None,
            small(say("view.uncounted", count=usage.unknown)) if usage.unknown else None,
            small(say("view.unanswered", count=usage.unanswered)) if usage.unanswered else None,
        ]
        cached = usage.cached_tokens
        read = [
            count(usage.input_tokens),
            small(say("view.cached", count=cached)) if cached else None,
        ]
        rows.append(
            [name, calls, read, count(usage.output_tokens), cost(usage.cost, usage.cost_bounds)]
        )
    heads = [say("view.calls"), say("view.tokens_in"), say("view.tokens_out"), say("view.cost")]
    return Table([say("view.model")], heads, rows)


def _speeds(spent: list[tuple[str, Spending]]) -> Table:
    """Only a streamed reply has a time to its first token."""
    is_streamed = any(usage.first_token for _, usage in spent)
    heads = [say("view.latency"), say("view.tokens_per_second")]
    heads += [say("view.first_token"), say("view.token_time")] if is_streamed else []
    rows = []
    for name, usage in spent:
        if latency := usage.latency:
            row = [name, _times(latency, latency.p99), decimal(usage.tokens_per_second, 1)]
            row += [_times(usage.first_token), _times(usage.token_time)] if is_streamed else []
            rows.append(row)
    return Table([say("view.model")], heads, rows)


def _times(times: Percentiles | None, *more: float) -> str:
    return (
        " / ".join(f"{each:.3f}" for each in (times.p50, times.p95, *more)) if times else NO_VALUE
    )
