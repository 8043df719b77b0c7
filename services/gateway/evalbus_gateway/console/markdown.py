"""Markdown that hides nothing which a model wrote, but for its marks of layout.

By the usual rules `2*3*4` would read 234, LaTeX would lose its backslashes, and a table its extra
cells. A reader who looks for a mistake must not be shown one that the model never made.
"""

import re
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline, emphasis

# Chinese and Japanese have no spaces between words.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"

_MOST_FORMULA_LINES = 100
_FORMULA_ENDS = {"\\[": "\\]", "$$": "$$"}
_WEB_ADDRESS = re.compile("https?://", re.IGNORECASE)
_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
_LITERAL = re.compile(
    r"""
      \\\( .{1,500}? \\\)  |  \\\[ .{1,500}? \\\]  |  \$\$ .{1,500}? \$\$
    | \$ (?!\s) [^$`\n]{1,500} (?<!\s) \$ (?![0-9])     # a formula, and not two prices
    | \\ [^\s`]
    | _+                                                # as in __init__
    | (?<=[A-Za-z0-9)\]}%]) \*+ (?=[A-Za-z0-9(\[{$"\\]) # a product or a power
    """,
    re.VERBOSE,
)


def rendered(text: str) -> str:
    """HTML in it stays text, an image becomes a link, and a link can lead only to the web."""
    html: str = _parser().render(text)
    return html


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return _WEB_ADDRESS.match(url) is not None


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("js-default", {"html": False, "breaks": True})
    parser.disable(["image", "escape", "entity", "reference", "lheading"])
    parser.block.ruler.at("table", _whole_table, {"alt": ["paragraph"]})
    parser.block.ruler.before("table", "formula", _formula, {"alt": ["paragraph"]})
    parser.inline.ruler.before("backticks", "literal", _literal)
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.core.ruler.push("fit_into_the_page", _fit_into_the_page)
    return parser


def _literal(state: StateInline, silent: bool) -> bool:
    found = _LITERAL.match(state.src, state.pos, state.posMax)
    if found is None:
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _emphasis(state: StateInline, silent: bool) -> bool:
    """The usual rules want a space after `**注意：**`, which Chinese never has."""
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    if state.pos - start == len("**") and _UNSPACED_LETTER.search(before + after):
        for star in state.delimiters[-2:]:
            star.open, star.close = bool(after.strip()), bool(before.strip())
    return True


def _formula(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """One on lines of its own, where a leading minus would begin a list."""
    first = getLine(state, start).strip()
    closing = _FORMULA_ENDS.get(first[:2])
    if closing is None or closing in first[2:]:
        return False
    later = range(start + 1, min(end, start + _MOST_FORMULA_LINES))
    last = next((line for line in later if closing in getLine(state, line)), None)
    if last is None:
        return False
    if not silent:
        state.line = last + 1
        _keep_as_written(state, start)
    return True


def _whole_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """One with a row that is wider than its head stays text."""
    tokens_before = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    if silent:
        return True
    head, *rows = (_cells_in(getLine(state, line)) for line in range(start, state.line))
    if max(rows) > head:
        del state.tokens[tokens_before:]
        _keep_as_written(state, start)
    return True


def _keep_as_written(state: StateBlock, start: int) -> None:
    """The lines from that one up to where the parser stands."""
    token = state.push("code_block", "code", 0)
    token.content = "\n".join(getLine(state, line) for line in range(start, state.line))


def _cells_in(line: str) -> int:
    return len(escapedSplit(line.strip().removeprefix("|").removesuffix("|")))


def _fit_into_the_page(state: StateCore) -> None:
    for token in state.tokens:
        token.attrs.pop("style", None)  # A column's alignment, which the page's policy forbids.
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h4"  # Under the model's name, whatever level it took.
        elif token.type == "list_item_open" and token.info:
            token.attrs["value"] = token.info  # Or a browser would count for itself.
        elif token.type == "fence" and not re.fullmatch(r"[\w+#.-]*", token.info.strip()):
            token.content, token.info = f"{token.info}\n{token.content}", ""  # It is no language.
        for child in token.children or []:
            if child.type == "link_open":
                child.attrs |= {"target": "_blank", "rel": "noreferrer"}
