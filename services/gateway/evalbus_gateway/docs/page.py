"""The OpenAPI document as one page, with no script and nothing loaded from anywhere."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from evalbus_gateway.docs.openapi import openapi_document


@cache
def rendered_page() -> str:
    loader = PackageLoader("evalbus_gateway.docs", ".")
    templates = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters["prose"] = _with_code_spans
    return templates.get_template("page.html").render(api=openapi_document())


def _with_code_spans(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))
