"""Everything that a command prints passes here, so users' text never acts on the terminal."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.text import Text

# Control characters but for tab and newline, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NEVER_WRAP = 10_000


def harmless(text: str) -> str:
    """The escapes are JSON's, so JSON keeps its meaning."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str = "") -> None:
    _write(sys.stdout, text)


def warn(text: str) -> None:
    _write(sys.stderr, text)


def say_json(value: object, indent: int | None = 2) -> None:
    """JSON is UTF-8 whatever the terminal's encoding is."""
    from pydantic_core import to_json

    sys.stdout.buffer.write(harmless(to_json(value, indent=indent).decode()).encode() + b"\n")
    sys.stdout.flush()


def say_yaml(value: object) -> None:
    import yaml

    say(yaml.safe_dump(value, allow_unicode=True, sort_keys=False).rstrip())


def say_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for header in headers:
        table.add_column(_cell(header), overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    console = Console(width=None if sys.stdout.isatty() else _NEVER_WRAP)
    with console.capture() as capture:
        console.print(table)
    _emit(sys.stdout, "\n".join(line.rstrip() for line in capture.get().splitlines()))


def _cell(value: object) -> "Text":
    from rich.text import Text

    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return Text("" if value is None else harmless(str(value)))


def _write(stream: TextIO, text: str) -> None:
    _emit(stream, harmless(text))


def _emit(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
