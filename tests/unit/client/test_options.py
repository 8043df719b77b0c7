"""An option that takes one value is never given two, of which one would be ignored."""

import pytest
import typer

from evalbus.commands.app import app


def commands_in(group):
    for command in group.commands.values():
        if hasattr(command, "commands"):
            yield from commands_in(command)
        else:
            yield command


def test_every_command_refuses_a_second_value():
    refused = set()
    for command in commands_in(typer.main.get_command(app)):
        options = [each for each in command.params if each.param_type_name == "option"]
        for option in options:
            if option.multiple or option.is_flag:
                continue
            flag = option.opts[0]
            with pytest.raises(typer.BadParameter, match="only once") as caught:
                command.make_context(command.name, [flag, "1", f"{flag}=2"])
            assert flag in caught.value.format_message()
            refused.add((command.name, flag))

    assert {("plan", "--model"), ("samples", "--only"), ("windows", "--limit")} <= refused


def test_lists_and_flags_can_be_repeated():
    run = typer.main.get_command(app).commands["run"]

    context = run.make_context("run", ["e.yaml", "--model=a", "--model=b", "--json", "--json"])

    assert list(context.params["model"]) == ["a", "b"]
    assert context.params["as_json"]
