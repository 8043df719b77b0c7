import pytest

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.outputs import Failure
from evalbus_shared.platform.security.sandbox import call_each, check_source


@pytest.mark.parametrize(
    ("statement", "detail"),
    [
        ("while True: pass", "TimeoutError"),
        ("hog = ['x' * 10**6 + str(n) for n in range(10**6)]", "line 4: MemoryError"),
        (f"open({__file__!r}).read()", "line 4: PermissionError"),
        ("os.getenv('PATH')", "line 4: RuntimeError"),
        ("import socket", "line 4: ModuleNotFoundError"),
        ("row['missing']", "line 4: KeyError"),
        ("adapt_row(row)", "line 4: RecursionError"),
        ("return {1, 2}", "not JSON serializable"),
        ("return 'x' * 5_000_000", "larger than 4 MiB"),
    ],
    ids=lambda value: value[:12],
)
def test_a_failure_costs_that_call_alone(statement, detail):
    source = f"import os\ndef adapt_row(row):\n  if row['bad']:\n    {statement}\n  return row"
    good = {"bad": False, "text": "好"}
    before, failure, after = call_each(source, "adapt_row", [(good,), ({"bad": True},), (good,)])
    assert before == after == good
    assert isinstance(failure, Failure)
    assert detail in failure.detail


def test_a_backtracking_pattern_ends():
    source = "import re\ndef score(row, answer): return bool(re.match(r'(a+)+\\1$', answer))"
    runaway, plain = call_each(source, "score", [({}, "a" * 500 + "!"), ({}, "aa")])
    assert runaway is False or isinstance(runaway, Failure)
    assert plain is True


def test_printing_reaches_no_output(capfd):
    assert call_each("def score(row, answer): print('hello')", "score", [({}, "")]) == [None]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef score(:", "line 2: SyntaxError"),
        ("import numpy", "line 1: ModuleNotFoundError"),
        ("score = 1", r"must define score\(row, answer\)"),
    ],
)
def test_code_that_cannot_work_is_refused(source, message):
    with pytest.raises(InvalidInputError, match=f"adapter: .*{message}"):
        check_source(source, "score", "adapter")


def test_a_registered_adapter_may_define_any_of_the_functions():
    check_source("def adapt_answer(answer, row): return answer", None, "source")
    with pytest.raises(InvalidInputError, match=r"adapt_row\(row\) or adapt_answer"):
        check_source("def other(): pass", None, "source")
