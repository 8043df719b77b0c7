"""Templates, the two languages, and how values read on a page."""

import tomllib
from collections.abc import Iterable
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote, unquote, urlencode

from aiohttp import hdrs, web
from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from pydantic_core import to_json

from evalbus_gateway.console import ROOT, answer_text
from evalbus_gateway.console.forms import as_text
from evalbus_gateway.console.places import inner
from evalbus_gateway.images import input_lines
from evalbus_gateway.signing_in import BACKENDS, language_of
from evalbus_shared.domain.marking import sample_figures
from evalbus_shared.domain.messages import CodedText, filled, say, worded
from evalbus_shared.domain.scores import cause_text
from evalbus_shared.domain.specs.judging import METHODS, Language
from evalbus_shared.domain.specs.protocols import PROTOCOLS
from evalbus_shared.domain.specs.tasks import Fields
from evalbus_shared.domain.specs.webhooks import EventType
from evalbus_shared.domain.text.dialogue import lines_of
from evalbus_shared.domain.usage import USAGE_FIGURES
from evalbus_shared.views import numbers, runs
from evalbus_shared.views.blocks import Blocks
from evalbus_shared.views.figure_names import spoken
from evalbus_shared.views.html import draw_html
from evalbus_shared.views.labels import labels_of
from evalbus_shared.views.plots import history_plot
from evalbus_shared.views.report import whole_report
from evalbus_shared.views.sample_size import sample_size

HERE = Path(__file__).parent


def render(
    request: web.Request, template: str, status: int = 200, /, **context: Any
) -> web.Response:
    language = language_of(request)
    page = _environment(language).get_template(template)
    settings = request.app[BACKENDS].settings
    text = page.render(
        request=request,
        language=language,
        theme=request.cookies.get("evalbus_theme", ""),
        t=partial(translate, language),
        has_passwords=settings.password_sign_in,
        has_sign_on=settings.oidc_issuer is not None,
        **context,
    )
    return web.Response(text=text, status=status, content_type="text/html")


def redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={hdrs.LOCATION: location})


def address(base: str, /, *parts: object, **query: object) -> str:
    """Each part is one segment, whatever it holds. A query value that is empty is left out."""
    path = "/".join([base, *(quote(str(part), safe="") for part in parts)])
    given = {key: value for key, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def translate(language: Language, english: str, /, **values: object) -> str:
    """The templates are written in English, and each phrase is its own key in the catalogue."""
    return filled(chinese()[english] if language == "zh" else english, language, values)


def in_words(language: Language, value: object) -> object:
    """A message as the console words it, and any other value as it is."""
    return worded(value, language, console=True) if isinstance(value, CodedText) else value


@cache
def chinese() -> dict[str, str]:
    phrases: dict[str, str] = {}
    for section in sorted((HERE / "zh").glob("*.toml")):
        phrases |= tomllib.loads(section.read_text(encoding="utf-8"))
    return phrases


def number(value: float | None, digits: int = 3) -> str:
    return numbers.count(value) if isinstance(value, int) else numbers.decimal(value, digits)


@pass_context
def drawn(page: Context, blocks: Blocks) -> Markup:
    return draw_html(blocks, page["language"], page["url"]())


def moment(time: datetime | None) -> Markup:
    """In UTC, until the page's script puts it in the reader's own zone."""
    if time is None:
        return Markup(numbers.NO_VALUE)
    return Markup('<time datetime="{}">{}</time>').format(
        time.isoformat(), f"{time:%Y-%m-%d %H:%M} UTC"
    )


def readable(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else to_json(value, indent=2).decode()


def own_labels(values: Iterable[object]) -> list[tuple[object, object]]:
    """As a menu's options, each labelled by itself."""
    return [(value, value) for value in values]


def verbatim(text: str) -> Markup:
    """HTML's parser drops these two characters, which would shift every highlight after them."""
    return escape(text.replace("\0", "\N{REPLACEMENT CHARACTER}")).replace("\r", Markup("&#13;"))


@cache
def _environment(language: Language) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=partial(in_words, language),
        extensions=["jinja2.ext.do"],
    )
    environment.globals.update(
        root=ROOT,
        bad_name=say("shape.name"),
        address=address,
        views=runs,
        whole_report=whole_report,
        sample_size=sample_size,
        interval=numbers.interval,
        history_plot=history_plot,
        labels_of=labels_of,
        is_too_long=answer_text.is_too_long,
        event_types=list(get_args(EventType)),
        field_names=list(Fields.model_fields),
        protocols=PROTOCOLS,
        judge_methods=[(name, say(method.title)) for name, method in METHODS.items()],
        usage_figures=list(USAGE_FIGURES),
    )
    environment.filters.update(
        worded=partial(in_words, language),
        number=number,
        cost=numbers.cost,
        brief=numbers.brief,
        score=numbers.number,
        spoken=partial(spoken, language=language),
        drawn=drawn,
        sample_figures=sample_figures,
        cause_text=cause_text,
        moment=moment,
        readable=readable,
        lines=lines_of,
        input_lines=input_lines,
        verbatim=verbatim,
        as_markdown=answer_text.as_markdown,
        with_differences=answer_text.with_differences,
        with_matches=answer_text.with_matches,
        own_labels=own_labels,
        inner=inner,
        as_text=as_text,
        unquote=unquote,
    )
    return environment
