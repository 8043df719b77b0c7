"""`code`: the program in an answer, run against the row's tests."""

import re
from textwrap import indent
from typing import Annotated, NamedTuple

from pydantic import Field, JsonValue

from evalbus_scorer.execution.jobs import Job, Outcome, Sandbox
from evalbus_scorer.metrics.base import Figures, Row, UnscorableError
from evalbus_scorer.metrics.cells import cell_named, structured
from evalbus_shared.text.replies import as_text

_FENCE = re.compile(r"(?P<indent>[ \t]*+)(?:```|~~~)[`~]*+[ \t]*+(?P<language>[\w+#-]*+)")
_PYTHON = ("", "python", "python3", "py")
_DEFINED = re.compile(r"^(?:async +)?(?:def|class) +(\w+)", re.MULTILINE)
_CALLED = re.compile(r"(?<!\w)(\w++) ?\(")
# What a base model goes on to write once the function is finished.
_RUN_ON = re.compile(r"^(?:print\(|assert |if __name__|```)", re.MULTILINE)
_INDENT = "    "


class Tests(NamedTuple):
    """`stub` is the start of the function `entry_point`, where the row has one."""

    parts: list[str]
    stub: str = ""
    entry_point: str | None = None

    @property
    def wanted(self) -> set[str]:
        """The names of which a solution defines at least one."""
        return {self.entry_point} if self.entry_point else {*_CALLED.findall(" ".join(self.parts))}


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
    prelude, program = program_in(answer, tests)
    outcome = Outcome.FAILED
    if program.strip():
        outcome = sandbox.run(Job(prelude, [program, *tests.parts], timeout, memory_mb))
    return {"passed": outcome is Outcome.PASSED, "timed_out": outcome is Outcome.TIMED_OUT}


def tests_in(row: Row, options: Row | None = None) -> Tests:
    if asserts := _lines(cell_named(row, "test_list")):
        setting_up = [*_lines(cell_named(row, "test_imports")), _text(row, "test_setup_code")]
        return Tests([*setting_up, *asserts])
    test, entry_point = _text(row, "test"), _text(row, "entry_point").strip()
    if not test.strip():
        raise UnscorableError("the row needs a `test` with an `entry_point`, or a `test_list`")
    # A test that is only defined, and never called, would pass every program.
    if "check" not in _DEFINED.findall(test) or not entry_point:
        raise UnscorableError(
            "the row's `test` must define check(candidate), and its `entry_point` name the "
            "function to check; put plain assertions in `test_list`"
        )
    return Tests([test, f"check({entry_point})"], _text(row, "prompt"), entry_point)


def program_in(answer: str, tests: Tests) -> tuple[str, str]:
    """What the row brings, such as imports and helpers, and then the answer's own code."""
    blocks = _fenced_blocks(answer)
    for candidate in reversed(blocks or [answer]):
        is_a_body = tests.stub and _starts_indented(candidate)
        if tests.wanted & {*_DEFINED.findall(candidate)} and not is_a_body:
            return tests.stub, candidate
    goes_on_from_the_stub = _starts_indented(answer) and not _FENCE.match(answer.lstrip("\n"))
    source = blocks[0] if blocks and not goes_on_from_the_stub else answer
    if tests.entry_point not in _DEFINED.findall(tests.stub) or not source.strip():
        return tests.stub, source
    body = _RUN_ON.split(_indented(source.lstrip("\n")), maxsplit=1)[0]
    return "", f"{tests.stub.rstrip()}\n{body}"


def _fenced_blocks(answer: str) -> list[str]:
    """Those in Python. One that is never closed runs to the end."""
    blocks: list[tuple[str, list[str]]] = []
    opening = None
    for line in answer.split("\n"):
        fence = _FENCE.match(line)
        if fence and opening is None:
            opening = fence
            blocks.append((fence["language"].lower(), []))
        elif fence and opening and len(fence["indent"]) <= len(opening["indent"]):
            opening = None
        elif opening:
            blocks[-1][1].append(line.removeprefix(opening["indent"]))
    return ["\n".join(lines) for language, lines in blocks if language in _PYTHON]


def _starts_indented(source: str) -> bool:
    return source.lstrip("\n").startswith((_INDENT, "\t"))


def _indented(body: str) -> str:
    """A model may leave out the indentation, and a server may strip that of the first line."""
    if _starts_indented(body):
        return body
    first, *rest = [line for line in body.split("\n") if line.strip()]
    opens_a_block = first.rstrip().endswith(":")
    least = _INDENT * 2 if opens_a_block else _INDENT
    was_stripped = bool(rest) and rest[0].startswith(least) and all(map(_starts_indented, rest))
    return _INDENT + body.lstrip() if was_stripped else indent(body, _INDENT)


def _text(row: Row, column: str) -> str:
    return as_text(cell_named(row, column))


def _lines(cell: JsonValue) -> list[str]:
    listed = structured(cell)
    if isinstance(listed, str) and listed.lstrip().startswith("["):
        raise UnscorableError("a list of tests cannot be read; write it as JSON")
    lines = listed if isinstance(listed, list) else [listed]
    return [text for line in lines if (text := as_text(line)).strip()]
