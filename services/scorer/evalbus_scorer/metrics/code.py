"""`code`: the program in an answer, run against the row's tests."""

import ast
import re
import warnings
from typing import Annotated, NamedTuple

from pydantic import Field, JsonValue

from evalbus_scorer.metrics.base import Fault, Row, UnscorableError, scored
from evalbus_scorer.metrics.cells import cell_named, structured
from evalbus_scorer.metrics.execution.jobs import Job, Outcome, Raised, Sandbox
from evalbus_scorer.metrics.programs import DEFINED, program_in
from evalbus_scorer.metrics.text import lazy_pattern
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.messages.recognising import recognised
from evalbus_shared.domain.outputs import Score
from evalbus_shared.domain.scores import cut
from evalbus_shared.domain.text.replies import as_text

_ONLY_DEFINES = ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom
_LINE_OF_CODE = lazy_pattern(
    r"^[ \t]*+(?:(?:def|class|import|return|yield|for|while|if)\b|[\w.\[\]]++(?:\(| ?[-+*]?=))",
    re.MULTILINE,
)
_QUOTED_NAME = lazy_pattern(r"'(\w+)")
# Many programs may lack the same thing, so these causes go on to name it.
_LACKS = {
    "ModuleNotFoundError": "missing module",
    "ImportError": "failed import",
    "NameError": "missing name",
}
_CAUSES = {
    "AssertionError": "failed assertion",
    "MemoryError": "out of memory",
    "SystemExit": "early exit",
}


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
) -> Score:
    """The answer's Python passes the row's tests, in a sandbox."""
    tests = tests_in(row)
    preludes, source = program_in(answer, tests.stub, tests.wanted)
    if not source.strip():
        return scored({"passed": 0, "timed_out": 0}, Fault("no code", say("reason.no_code")))
    job = Job(source, preludes, tests.parts, tests.modules, timeout, memory_mb)
    outcome = sandbox.run(job)
    fault = None if outcome.passed else _fault(outcome, job, tests.wanted, answer)
    has_nothing_new = source.strip() == answer.strip() or (fault and fault.cause == "no code")
    figures = {"passed": outcome.passed, "timed_out": outcome.timed_out}
    return scored(figures, fault, None if has_nothing_new else source)


def _fault(outcome: Outcome, job: Job, wanted: set[str], answer: str) -> Fault:
    if outcome.timed_out:
        return Fault("timeout", say("reason.timeout", seconds=job.cpu_seconds))
    if (raised := outcome.raised) is None:
        return Fault("early exit", say("reason.early_exit"))
    quoted = _QUOTED_NAME.search(raised.message) if raised.exception in _LACKS else None
    lacking = quoted[1] if quoted else ""
    # A broken end is left out, which matters only if the tests needed something in it.
    left_out = "\n".join(job.program.split("\n")[raised.lines_run :])
    is_needed = not raised.lines_run or {lacking, *wanted} & {*DEFINED.findall(left_out)}
    if raised.syntax_error and is_needed:
        if not _LINE_OF_CODE.search(answer):
            return Fault("no code", say("reason.no_code"))
        problem = recognised(cut(raised.syntax_error))
        return Fault("syntax error", _at_line(problem, job.program, raised.syntax_line))
    reason = _what_happened(raised, job)
    if raised.exception == "NameError" and lacking in wanted and not raised.program_line:
        return Fault("missing function", reason)
    if lacking:
        return Fault(f"{_LACKS[raised.exception]}: {lacking}", reason)
    return Fault(_CAUSES.get(raised.exception, f"exception: {raised.exception}"), reason)


def _what_happened(raised: Raised, job: Job) -> str:
    """The exception, with the program's line and the test's statement that it came from."""
    exception = cut(f"{raised.exception}: {raised.message}".removesuffix(": "))
    problem = _at_line(exception, job.program, raised.program_line)
    test = dict(enumerate(job.tests)).get(-1 if raised.test is None else raised.test, "")
    statement = _statement_at(test, raised.test_line or 0)
    if statement is None:
        return problem
    text = cut(" ".join(map(str.strip, _lines_of(statement, test))))
    if raised.exception != "AssertionError" or raised.program_line:
        return say("reason.during_test", problem=problem, test=text)
    compares = isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Compare)
    if compares and raised.left_side is not None:
        return say("reason.assertion_with_value", test=text, value=cut(raised.left_side))
    return say("reason.assertion", problem=problem, test=text)


def _at_line(problem: str, program: str, line: int | None) -> str:
    lines = program.split("\n")
    if line is None or not 0 < line <= len(lines):
        return problem
    text = cut(lines[line - 1].strip(), 100)
    return say("reason.at_line", problem=problem, line=line, text=text)


def _statement_at(test: str, line: int) -> ast.stmt | None:
    """The innermost one."""
    statements = (node for node in _nodes(_parsed([test])) if isinstance(node, ast.stmt))
    around = [each for each in statements if each.lineno <= line <= (each.end_lineno or 0)]
    return around[-1] if around else None


def _lines_of(statement: ast.stmt, test: str) -> list[str]:
    return test.split("\n")[statement.lineno - 1 : statement.end_lineno]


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
