"""`code`: the program in an answer, run against the row's tests."""

import ast
import warnings
from typing import Annotated, NamedTuple

from pydantic import Field, JsonValue

from evalbus_scorer.execution.jobs import Job, Outcome, Sandbox
from evalbus_scorer.metrics.base import Figures, Row, UnscorableError
from evalbus_scorer.metrics.cells import cell_named, structured
from evalbus_scorer.metrics.programs import DEFINED, program_in
from evalbus_shared.messages import say
from evalbus_shared.text.replies import as_text

_ONLY_DEFINES = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom


class Tests(NamedTuple):
    """A solution defines one of the `wanted` names, and `stub` may be the start of it."""

    parts: list[str]
    wanted: set[str]
    modules: list[str]
    stub: str = ""


def code(
    row: Row,
    answer: str,
    sandbox: Sandbox,
    *,
    timeout: Annotated[int, Field(ge=1, le=300)] = 10,
    memory_mb: Annotated[int, Field(ge=64, le=4096)] = 512,
) -> Figures:
    """The answer's Python passes the row's tests, in a sandbox."""
    tests = tests_in(row)
    preludes, source = program_in(answer, tests.stub, tests.wanted)
    outcome = Outcome.FAILED
    if source.strip():
        outcome = sandbox.run(Job(source, preludes, tests.parts, tests.modules, timeout, memory_mb))
    return {"passed": outcome is Outcome.PASSED, "timed_out": outcome is Outcome.TIMED_OUT}


def tests_in(row: Row, options: Row | None = None) -> Tests:
    """Tests that would pass every program are refused."""
    if asserts := _lines(cell_named(row, "test_list")):
        parts = [*_lines(cell_named(row, "test_imports")), _text(row, "test_setup_code"), *asserts]
        statements = _parsed(asserts)
        _refuse_idle(statements)
        names = {node.id for node in _nodes(statements) if isinstance(node, ast.Name)}
        return Tests(parts, names, _modules(_parsed(parts)))
    test, entry_point = _text(row, "test"), _text(row, "entry_point").strip()
    if not test.strip():
        raise UnscorableError(say("metric.no_tests"))
    if "check" not in DEFINED.findall(test) or not entry_point:
        raise UnscorableError(say("metric.no_check_function"))
    parts = [test, f"check({entry_point})"]
    return Tests(parts, {entry_point}, _modules(_parsed(parts)), _text(row, "prompt"))


def _refuse_idle(statements: list[ast.stmt]) -> None:
    values = [each.value for each in statements if isinstance(each, ast.Expr)]
    asserts = any(isinstance(node, ast.Assert) for node in _nodes(statements))
    is_run = not all(isinstance(each, _ONLY_DEFINES) for each in statements)
    if not (asserts and is_run) or any(isinstance(value, ast.Compare) for value in values):
        raise UnscorableError(say("metric.test_not_a_statement"))


def _parsed(parts: list[str]) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return [statement for part in parts for statement in ast.parse(part).body]
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UnscorableError(say("metric.tests_not_python", cause=error)) from None


def _nodes(statements: list[ast.stmt]) -> list[ast.AST]:
    return [node for statement in statements for node in ast.walk(statement)]


def _modules(statements: list[ast.stmt]) -> list[str]:
    names = []
    for node in _nodes(statements):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.append(node.module)
    return [name.partition(".")[0] for name in names]


def _text(row: Row, column: str) -> str:
    return as_text(cell_named(row, column))


def _lines(cell: JsonValue) -> list[str]:
    listed = structured(cell)
    if isinstance(listed, str) and listed.lstrip().startswith("["):
        raise UnscorableError(say("metric.tests_unreadable"))
    lines = listed if isinstance(listed, list) else [listed]
    return [text for line in lines if (text := as_text(line)).strip()]
