"""Blocks as HTML, for the console and for report.html, which has nothing to load or to run."""

from collections.abc import Mapping
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalbus_shared.domain.messages import say, worded
from evalbus_shared.domain.report import Report
from evalbus_shared.views.blocks import Block, Blocks, Span, spans_of
from evalbus_shared.views.figure_names import spoken, with_spoken_names
from evalbus_shared.views.report import whole_report


def draw_html(blocks: Blocks, language: str, workspace: str | None = None) -> Markup:
    """Given the address of a `workspace` in the console, it has links and the forms' labels."""
    template = _environment().get_template("blocks.html")
    words = partial(_in_words, language=language, console=workspace is not None)
    return Markup(template.render(blocks=blocks, words=words, workspace=workspace))


def html_page(report: Report, language: str, examples: Mapping[str, Block]) -> str:
    facts = [say(f"run.status_{report.status}"), say("view.run", run=report.id)]
    if report.revision > 1:
        facts.append(say("view.revision", number=report.revision))
    if report.repeats > 1:
        facts.append(say("view.repeats", count=report.repeats))
    facts += [f"{key}: {value}" for key, value in report.labels.items()]
    body = draw_html(whole_report(report, language, examples), language)
    page = _environment().get_template("report.html")
    shown = [worded(fact, language) for fact in facts]
    return page.render(report=report, language=language, facts=shown, body=body)


def _in_words(span: Span, language: str, console: bool) -> str:
    if span.style == "figure":
        return spoken(span.text, language)
    text = worded(span.text, language, console=console)
    return with_spoken_names(text, span.figures, language)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(spans=spans_of, shape=lambda block: type(block).__name__)
    return environment
