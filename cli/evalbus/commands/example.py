"""`evalbus init`."""

import os
import shlex
from importlib.resources import files
from pathlib import Path

from evalbus.commands.terminal import echo
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.specs.base import suggest


def write_example(folder: Path, template: str) -> None:
    templates = {each.name: each for each in files("evalbus").joinpath("templates").iterdir()}
    if template not in templates:
        problem = f"there is no template '{template}'; {suggest(template, sorted(templates))}"
        raise InvalidInputError(problem, "--template")
    example = templates[template]
    data = sorted(each.name for each in example.iterdir() if each.name != "eval.yaml")
    names = ["eval.yaml", *data]
    try:
        for name in names:
            if os.path.lexists(folder / name):
                raise InvalidInputError(f"{folder / name} exists already; name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes(example.joinpath(name).read_bytes())
    except OSError as error:
        raise InvalidInputError(f"cannot write to {folder}: {error.strerror}") from None
    advice = "Now try" if data else "Name your models as its first lines say, and then try"
    echo(f"Wrote {', '.join(names)}. {advice}:")
    echo(f"  evalbus run {shlex.quote(str(folder / 'eval.yaml'))}")
