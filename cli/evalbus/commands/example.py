"""`evalbus init`."""

import os
import shlex
from importlib.resources import files
from pathlib import Path

from evalbus.commands.terminal import say
from evalbus_shared.errors import InvalidInputError


def write_example(folder: Path) -> None:
    example = files("evalbus").joinpath("quickstart")
    names = ("eval.yaml", "questions.jsonl", "answers.jsonl")
    try:
        for name in names:
            if os.path.lexists(folder / name):
                raise InvalidInputError(f"{folder / name} exists already; name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).write_bytes(example.joinpath(name).read_bytes())
    except OSError as error:
        raise InvalidInputError(f"cannot write to {folder}: {error.strerror}") from None
    say(f"Wrote {', '.join(names)}. Now try:")
    say(f"  evalbus run {shlex.quote(str(folder / 'eval.yaml'))}")
