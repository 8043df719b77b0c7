"""Everything that a command prints passes here, so users' text never acts on the terminal."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Literal, TextIO

from evalbus_shared.domain.lazy import lazy_imports

with lazy_imports():
    from pydantic_core import to_json
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from evalbus_shared.views.yaml_text import as_yaml


# Control characters but for tab and newline, and those that reorder the text around them.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NEVER_WRAP = 10_000
_LONGEST_WORD = 20


def harmless(text: str) -> str:
    """The escapes are JSON's, so JSON keeps its meaning."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def echo(text: str = "") -> None:
    _write(sys.stdout, text)


def warn(text: str) -> None:
    _write(sys.stderr, text)


def echo_json(value: object, indent: int | None = 2) -> None:
    """JSON is UTF-8 whatever the terminal's encoding is."""
    sys.stdout.buffer.write(harmless(to_json(value, indent=indent).decode()).encode() + b"\n")
    sys.stdout.flush()


def echo_json_list(items: Iterable[object]) -> None:
    """As `echo_json` would print their list, with one item in memory at a time."""
    opening = "["
    for item in items:
        text = f"\n{to_json(item, indent=2).decode()}".replace("\n", "\n  ")
        sys.stdout.buffer.write(harmless(opening + text).encode())
        opening = ","
    sys.stdout.buffer.write(b"[]\n" if opening == "[" else b"\n]\n")
    sys.stdout.flush()


def echo_yaml(value: object) -> None:
    echo(as_yaml(value).rstrip())


def echo_table(headers: Sequence[str], rows: Iterable[Sequence[object]], numbers: int = 0) -> None:
    """The last `numbers` columns are set to the right. If they do not fit, each gets a line."""
    console = Console(width=None if sys.stdout.isatty() else _NEVER_WRAP)
    lines = [list(map(_cell, row)) for row in (headers, *rows)]
    words = len(headers) - numbers
    widths = _widths(lines, words, console.width - 2 * (len(headers) - 1))
    if numbers and not widths:
        _echo_stacked(lines, words)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for place, header in enumerate(lines[0]):
        width = widths[place] if widths else None
        side: Literal["left", "right"] = "left" if place < words else "right"
        table.add_column(header, justify=side, overflow="fold", width=width)
    for row in lines[1:]:
        table.add_row(*row)
    with console.capture() as capture:
        console.print(table)
    _emit(sys.stdout, "\n".join(line.rstrip() for line in capture.get().splitlines()))


def _widths(lines: list[list["Text"]], words: int, room: int) -> list[int] | None:
    """Such that no number wraps and no short word is broken. None if there is no room for that."""
    widths, wanted = [], []
    for place, column in enumerate(zip(*lines, strict=True)):
        wrapping = column if place < words else column[:1]
        pieces = [word.cell_len for cell in wrapping for word in cell.split(" ")]
        whole = [cell.cell_len for cell in column[len(wrapping) :]]
        widths.append(max([min(max(pieces, default=1), _LONGEST_WORD), *whole]))
        wanted.append(max(cell.cell_len for cell in column))
    if sum(widths) > room:
        return None
    while sum(widths) < room and (short := [n for n, w in enumerate(widths) if w < wanted[n]]):
        widths[min(short, key=widths.__getitem__)] += 1
    return widths


def _echo_stacked(lines: list[list["Text"]], words: int) -> None:
    heads, *rows = lines
    width = max(head.cell_len for head in heads[words:])
    for row in rows:
        echo(" · ".join(cell.plain for cell in row[:words] if cell))
        for head, cell in zip(heads[words:], row[words:], strict=True):
            echo(f"  {head.plain}{' ' * (width - head.cell_len)}  {cell.plain}")


def _cell(value: object) -> "Text":
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return Text("" if value is None else harmless(str(value)))


def _write(stream: TextIO, text: str) -> None:
    _emit(stream, harmless(text))


def _emit(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """What a user's code writes, and the programs that it starts, must not get into a result."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
