import json

from evalbus.commands.terminal import say, say_json, say_table, warn

HOSTILE = "[bold]x[/nothing] :smile: \x1b[2J\x9b31m\r\u202e中文"
SHOWN = r"[bold]x[/nothing] :smile: \u001b[2J\u009b31m\u000d\u202e中文"


def test_users_text_is_neither_markup_nor_an_escape(capsys):
    say(HOSTILE)
    say_table([HOSTILE], [[HOSTILE]])
    warn(HOSTILE)
    output, errors = capsys.readouterr()
    assert output.count(SHOWN) == 3
    assert errors == SHOWN + "\n"


def test_json_is_harmless_and_keeps_its_meaning(capsys):
    say_json({"text": HOSTILE})
    output = capsys.readouterr().out
    assert json.loads(output) == {"text": HOSTILE}
    assert output.replace("\n", "").isprintable()
