"""The OpenAPI document as one page, with no script and nothing loaded from anywhere."""

from functools import cache

from jinja2 import Environment, PackageLoader

from evalbus_gateway.docs.openapi import openapi_document


@cache
def rendered_page() -> str:
    loader = PackageLoader("evalbus_gateway.docs", ".")
    templates = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.get_template("page.html").render(api=openapi_document())
