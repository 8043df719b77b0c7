"""JSON Lines, and JSON files: an array of rows, or an object that wraps one."""

import json
import re
from codecs import BOM_UTF8, lookup
from collections.abc import Iterator
from functools import partial

from pydantic import JsonValue

from evalbus_scorer.datasets.rows import Cells, Rows, Source, UnreadableError
from evalbus_shared.domain.datasets import MAX_DEPTH, MAX_ROW_BYTES
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.messages.recognising import recognised

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n]*")
_ITEM_ON_A_NEW_LINE = re.compile(r",[ \t\r]*+\n")
_OPENING_BYTES = 1024
_LIST_OF_OBJECTS = re.compile(r"\[[ \t\r\n]*\{")
_LISTS_OF_AN_INSPECT_LOG = {"samples", "reductions"}
# As OpenCompass saves predictions. In a table by column, the inner keys are the rows' numbers.
_NUMBERED_ROWS = re.compile(r'\{\s*"0"\s*:\s*\{\s*"(?![0-9]+")')


def read_json_lines(source: Source) -> Rows:
    with source.path.open("rb") as file:
        is_array = file.read(_OPENING_BYTES).removeprefix(BOM_UTF8).lstrip().startswith(b"[")
    return (
        read_json(source) if is_array or not _is_utf8(source.encoding) else _streamed_lines(source)
    )


def _is_utf8(encoding: str | None) -> bool:
    return lookup(encoding or "utf-8").name in ("utf-8", "utf-8-sig")


def _streamed_lines(source: Source) -> Rows:
    source.encoding = "utf-8"
    with source.path.open("rb") as file:
        # The cap keeps a file without line breaks out of memory.
        lines = iter(partial(file.readline, MAX_ROW_BYTES + len(b"\r\n")), b"")
        for number, line in enumerate(lines, start=1):
            if len(line) > MAX_ROW_BYTES and len(line.rstrip(b"\r\n")) > MAX_ROW_BYTES:
                raise UnreadableError(say("file.row_too_large"), number)
            if text := _as_utf8(line, number).strip():
                yield number, _parse_line(text, number)


def _as_utf8(line: bytes, number: int) -> str:
    try:
        return line.removeprefix(BOM_UTF8).decode()
    except UnicodeDecodeError:
        raise UnreadableError(say("file.not_utf8"), number) from None


def _parse_line(text: str, number: int) -> Cells:
    if text.startswith("[") or text == "{":
        raise UnreadableError(say("file.not_one_object_a_line"), number)
    value, end = _decode(text, 0, first_line=number)
    if end < len(text):
        raise UnreadableError(say("file.more_after_row", column=end + 1), number)
    return _as_cells(value, number)


def read_json(source: Source) -> Rows:
    text = source.text()
    cursor = _Cursor(text)
    if text.startswith("[", cursor.at):
        yield from _array_rows(cursor, source)
        if not cursor.is_at_end:
            source.unit = "line"
            raise cursor.error(say("file.more_after_array"))
    elif _NUMBERED_ROWS.match(text, cursor.at):
        yield from _by_line(text, _numbered_rows(cursor))
    elif (start := _wrapped_list(_Cursor(text))) is not None:
        yield from _array_rows(_Cursor(text, start), source)
    else:  # JSON Lines are often saved under this name too.
        yield from _by_line(text, _lone_values(cursor))


def _array_rows(cursor: "_Cursor", source: Source) -> Rows:
    """Where one line holds the whole array, a row goes by its number in it."""
    if _ITEM_ON_A_NEW_LINE.search(cursor.text, cursor.at):
        yield from _by_line(cursor.text, cursor.items())
        return
    source.unit, number = "item", 1
    try:
        for _, value in cursor.items():
            yield number, _as_cells(value, number)
            number += 1
    except UnreadableError as error:
        raise UnreadableError(error.cause, number) from None


def _by_line(text: str, values: Iterator[tuple[int, JsonValue]]) -> Rows:
    """Each value comes with its offset, which is why the outer level is walked by hand."""
    line, counted = 1, 0
    for start, value in values:
        line += text.count("\n", counted, start)
        counted = start
        yield line, _as_cells(value, line)


def _numbered_rows(cursor: "_Cursor") -> Iterator[tuple[int, JsonValue]]:
    cursor.expect("{")
    for number, _ in enumerate(cursor.entries("}")):
        if cursor.value() != str(number):
            raise UnreadableError(say("file.whole_table"))
        cursor.expect(":")
        yield cursor.at, cursor.value()
    if not cursor.is_at_end:
        raise UnreadableError(say("file.whole_table"))


def _lone_values(cursor: "_Cursor") -> Iterator[tuple[int, JsonValue]]:
    first = cursor.at
    while not cursor.is_at_end:
        start, value = cursor.at, cursor.value()
        if start == first and cursor.is_at_end:
            _refuse_a_whole_table(value)
        yield start, value


def _refuse_a_whole_table(value: JsonValue) -> None:
    """Columns side by side, as pandas saves them by default, would pass for one odd row."""
    parts = list(value.values()) if isinstance(value, dict) else []
    if len(parts) > 1 and {type(part) for part in parts} in ({dict}, {list}):
        raise UnreadableError(say("file.whole_table"))


def _wrapped_list(cursor: "_Cursor") -> int | None:
    """Where the rows start, if the whole file is one object around a list of them."""
    if not cursor.take("{"):
        return None
    lists: dict[str, int] = {}
    for _ in cursor.entries("}"):
        key = str(cursor.value())
        cursor.expect(":")
        if _LIST_OF_OBJECTS.match(cursor.text, cursor.at) and key != "messages":
            lists[key] = cursor.at
            for _ in cursor.items():  # One at a time, so that the list is never whole in memory.
                pass
        else:
            cursor.value()
    if lists.keys() == _LISTS_OF_AN_INSPECT_LOG:
        del lists["reductions"]
    if cursor.is_at_end and len(lists) > 1:
        keys = [key[:50] for key in list(lists)[:10]]
        raise UnreadableError(say("file.several_lists", keys=keys))
    return next(iter(lists.values()), None) if cursor.is_at_end else None


class _Cursor:
    """A place in JSON text, always past any white space."""

    def __init__(self, text: str, at: int = 0) -> None:
        self.text = text
        self._move_to(at)

    @property
    def is_at_end(self) -> bool:
        return self.at == len(self.text)

    def value(self) -> JsonValue:
        value, end = _decode(self.text, self.at)
        self._move_to(end)
        return value

    def items(self) -> Iterator[tuple[int, JsonValue]]:
        self.expect("[")
        for _ in self.entries("]"):
            yield self.at, self.value()

    def entries(self, closing: str) -> Iterator[None]:
        """Stops before each entry of an array or object, for the caller to read it."""
        while not self.take(closing):
            yield
            if not self.text.startswith(closing, self.at):
                self.expect(",")

    def take(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.at)
        if found:
            self._move_to(self.at + len(mark))
        return found

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            raise self.error(
                say("file.ends_early") if self.is_at_end else say("file.expected_mark", mark=mark)
            )

    def error(self, cause: str) -> UnreadableError:
        return UnreadableError(
            say("file.bad_json", cause=cause), 1 + self.text.count("\n", 0, self.at)
        )

    def _move_to(self, at: int) -> None:
        space = _SPACE.match(self.text, at)
        self.at: int = space.end() if space else at


def _decode(text: str, at: int, first_line: int = 1) -> tuple[JsonValue, int]:
    try:
        return _DECODER.raw_decode(text, at)
    except json.JSONDecodeError as error:
        cause, at = (
            say(
                "file.bad_json_at",
                column=error.colno,
                cause=recognised(error.msg.removesuffix(" at")),
            ),
            error.pos,
        )
    except RecursionError:
        cause = say("file.row_too_deep", limit=MAX_DEPTH)
    except ValueError:
        cause = say("file.long_number")
    raise UnreadableError(cause, first_line + text.count("\n", 0, at))


def _as_cells(value: JsonValue, line: int) -> Cells:
    if not isinstance(value, dict):
        raise UnreadableError(say("file.row_not_an_object"), line)
    return value
