"""The product's source as syntax trees, for tests that hold all of it to a rule."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]


@cache
def modules():
    """By their path from the package on, without its prefix, such as `scorer/ingest.py`."""
    folders = (ROOT / "cli", ROOT / "shared", ROOT / "services")
    return {
        file.relative_to(ROOT).as_posix().split("evalbus_", 1)[-1]: ast.parse(file.read_bytes())
        for folder in folders
        for file in sorted(folder.rglob("*.py"))
    }


def name_of(call):
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")
