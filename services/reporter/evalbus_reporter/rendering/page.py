"""report.html: one file, with nothing to load and nothing to run."""

from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from evalbus_reporter.gathering.examples import Examples
from evalbus_reporter.rendering import numbers
from evalbus_reporter.rendering.printable import as_json
from evalbus_reporter.rendering.verdict import task_verdict
from evalbus_reporter.rendering.words import say
from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import Plot, Report, find_figure
from evalbus_shared.messages import worded
from evalbus_shared.results.figure_names import spoken, with_spoken_names
from evalbus_shared.specs.judging import Language
from evalbus_shared.text.dialogue import lines_of


def html_page(report: Report, plots: list[Plot], examples: dict[str, Examples]) -> str:
    return (
        _environment(report.language)
        .get_template("report.html")
        .render(
            report=report,
            plots={(plot.task, _subject(plot)): plot.svg for plot in plots},
            examples=examples,
            say=partial(say, report.language),
            task_verdict=partial(task_verdict, report, language=report.language),
        )
    )


def _subject(plot: Plot) -> str | None:
    return plot.against or plot.figure or plot.kind


def _in_words(language: Language, value: object) -> object:
    return worded(value, language) if isinstance(value, str) else value


@cache
def _environment(language: Language) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=partial(_in_words, language),
    )
    environment.filters.update(
        worded=partial(_in_words, language),
        spoken=partial(spoken, language=language),
        with_spoken_names=partial(with_spoken_names, language=language),
        number=numbers.number,
        interval=numbers.interval,
        p_value=numbers.p_value,
        lines=lines_of,
        json=as_json,
        thousands="{:,}".format,
        list_under=lambda metrics, metric: list(metrics[metric]),
        group_figure=lambda groups, name, figure: find_figure(groups[name], figure),
    )
    environment.globals.update(SHARE=numbers.SHARE, PLAIN=FigureInfo(name="plain"))
    return environment
