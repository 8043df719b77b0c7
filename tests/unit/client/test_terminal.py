import json

import pytest
from rich.text import Text

from evalbus.commands.terminal import echo, echo_json, echo_table, warn

HOSTILE = "[bold]x[/nothing] :smile: \x1b[2J\x9b31m\r\u202e中文"
SHOWN = r"[bold]x[/nothing] :smile: \u001b[2J\u009b31m\u000d\u202e中文"


def test_users_text_is_neither_markup_nor_an_escape(capsys):
    echo(HOSTILE)
    echo_table([HOSTILE], [[HOSTILE]])
    warn(HOSTILE)
    output, errors = capsys.readouterr()
    assert output.count(SHOWN) == 3
    assert errors == SHOWN + "\n"


def test_json_is_harmless_and_keeps_its_meaning(capsys):
    echo_json({"text": HOSTILE})
    output = capsys.readouterr().out
    assert json.loads(output) == {"text": HOSTILE}
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(("models", "lines"), [(2, 3), (5, 6)])
def test_no_number_is_broken_in_80_columns(capsys, monkeypatch, models, lines):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    names, score = [f"模型-{n}" for n in range(models)], "91.7% [74.2%, 97.7%]"

    echo_table(["Figure", *names], [["accuracy.accuracy", *[score] * models]], numbers=models)

    output = Text.from_ansi(capsys.readouterr().out.rstrip())
    assert output.plain.count(score) == models and "accuracy.accuracy" in output.plain
    assert [line.cell_len <= 80 for line in output.split()] == [True] * lines
