"""The reference pages leave out no key, command or option."""

import re
from pathlib import Path

from typer.main import get_command

from evalbus.commands.app import app
from evalbus_shared.domain.specs.evals import EvalSpec

REFERENCE = Path(__file__).parents[3] / "docs" / "reference"


def words_in_code(page):
    code = re.findall(r"`([^`]+)`", (REFERENCE / page).read_text().replace("```", "`"))
    return set(re.findall(r"[\w-]+", " ".join(code)))


def names_under(command):
    yield from (flag for each in command.params for flag in each.opts if flag.startswith("--"))
    for name, inner in getattr(command, "commands", {}).items():
        yield name
        yield from names_under(inner)


def test_every_key_of_the_eval_file_is_described():
    schema = EvalSpec.model_json_schema()
    shapes = [schema, *schema["$defs"].values()]
    keys = {key for shape in shapes for key in shape.get("properties", {})}
    assert keys - words_in_code("eval-file.md") == set()


def test_every_command_and_option_is_described():
    assert set(names_under(get_command(app))) - words_in_code("cli.md") == set()
