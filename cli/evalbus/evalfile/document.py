"""A YAML or JSON file as plain values, with the line of every key."""

import json
import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import yaml
from pydantic import JsonValue

from evalbus_shared.domain.errors import InvalidInputError, NotFoundError, TooLargeError

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 64

_PLAIN, _YAML = "plain", "tag:yaml.org,2002:"
_KNOWN_TAGS = (_PLAIN, f"{_YAML}str", f"{_YAML}seq", f"{_YAML}map")
_LAST_STEP = re.compile(r"(\.[^.\[]*|\[[^.\[]*|^[^.\[]*)$")
_SPECIAL_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_CONSTANTS: dict[str, JsonValue] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 100


@dataclass(frozen=True)
class Document:
    """Without a `path` it was given in memory. `flags` has what overrode a key, by that key."""

    path: Path | None
    content: JsonValue
    lines: dict[str, int] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        """Where the paths in it start."""
        return self.path.parent if self.path else Path()

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Put the file and the line before the key that an error names."""
        try:
            yield
        except (InvalidInputError, NotFoundError, TooLargeError) as error:
            raise type(error)(error.detail, self._locate(error.field or "")) from None

    def _locate(self, key: str) -> str | None:
        if flag := self.flags.get(_nearest(key, self.flags)):
            return f"{flag}: {key}"
        if self.path is None:
            return key or None
        return _place(self.path, self.lines.get(_nearest(key, self.lines)), key)


def _nearest(key: str, known: Container[str]) -> str:
    """The key itself, or else the innermost that holds it."""
    while key and key not in known:
        key = _LAST_STEP.sub("", key, count=1)
    return key


def read_value(text: str, flag: str) -> JsonValue:
    """A value on the command line, read as in a file. A template needs no quotes."""
    if not text.startswith(("[", "{", '"', "'")) or text.startswith("{{"):
        return _read_plain(text)
    try:
        node = yaml.compose(text, _Loader)
        assert node, "it starts with a bracket or a quote"
        return _Reader(Path(flag)).read(node, "", depth=0)
    except (yaml.YAMLError, RecursionError):
        raise InvalidInputError(
            "the value is not YAML; check its brackets and quotes", flag
        ) from None


def read_document(path: Path) -> Document:
    text = read_text(path)
    try:
        root = yaml.compose(_as_yaml(text) if path.suffix.lower() == ".json" else text, _Loader)
    except json.JSONDecodeError as error:
        detail = f"this is not JSON: {error.msg} at column {error.colno}"
        raise InvalidInputError(detail, _place(path, error.lineno)) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InvalidInputError("remove the control character", _place(path, line)) from None
    except (RecursionError, ValueError, OverflowError):
        raise InvalidInputError("a value is out of range or nested too deeply", str(path)) from None
    if root is None:
        raise InvalidInputError("the file is empty; `evalbus init` writes an example", str(path))
    reader = _Reader(path)
    return Document(path, reader.read(root, "", depth=0), reader.lines)


def read_text(path: Path) -> str:
    """A small text file in UTF-8, or in UTF-16 as Windows saves it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInputError(f"cannot read it: {error.strerror}", str(path)) from None
    if len(data) > MAX_BYTES:
        raise InvalidInputError("the file is larger than 1 MB", str(path))
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError("this is not UTF-8; save it as UTF-8", _place(path, line)) from None


class _Loader(yaml.BaseLoader):
    """Gives every unquoted scalar one tag, and leaves its meaning to `_read_plain`."""


_Loader.add_implicit_resolver(_PLAIN, re.compile(""), None)


def _as_yaml(text: str) -> str:
    """JSON is YAML, but for tabs between values and a few characters within strings."""
    json.loads(text)
    return _SPECIAL_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\t", " "))


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InvalidInputError:
    line = error.problem_mark.line + 1 if error.problem_mark else None
    detail = f"this is not YAML: {error.problem}"
    if error.context and error.context_mark:
        detail += f" ({error.context} from line {error.context_mark.line + 1})"
    if "\\t" in detail:
        detail += "; indent with spaces, not tabs"
    elif line and "{" in "".join(text.split("\n")[line - 1 : line]):
        detail += "; put quotes around a value with {{ }} or ${ } in it"
    return InvalidInputError(detail, _place(path, line))


class _Reader:
    """Turns nodes into values. It counts them as it goes, since aliases can multiply them."""

    def __init__(self, path: Path) -> None:
        self.lines: dict[str, int] = {}
        self._path = path
        self._values = 0
        self._characters = 0

    def read(self, node: yaml.Node, key: str, depth: int) -> JsonValue:
        self._values += 1
        if depth > MAX_DEPTH:
            raise self._mistake(node, "", f"values are nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise self._mistake(node, "", "the file is too large once its aliases are expanded")
        if node.tag not in _KNOWN_TAGS:
            raise self._mistake(node, key, f"remove the tag {node.tag.replace(_YAML, '!!')}")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode):
            return self._sequence(node, key, depth)
        text = self._text(node, key)
        return _read_plain(text) if node.tag == _PLAIN else text

    def _sequence(self, node: yaml.SequenceNode, key: str, depth: int) -> JsonValue:
        items = []
        for number, item in enumerate(node.value):
            self.lines[f"{key}[{number}]"] = item.start_mark.line + 1
            items.append(self.read(item, f"{key}[{number}]", depth + 1))
        return items

    def _mapping(self, node: yaml.MappingNode, key: str, depth: int) -> JsonValue:
        own: dict[str, JsonValue] = {}
        merged: dict[str, JsonValue] = {}
        for name_node, value in node.value:
            if not isinstance(name_node, yaml.ScalarNode):
                raise self._mistake(name_node, key, "put quotes around a value with {{ }} in it")
            name = self._text(name_node, key)
            if name == "<<" and name_node.tag == _PLAIN:
                merged = self._merged(value, key, depth) | merged
                continue
            inner = f"{key}.{name}" if key else name
            if name in own:
                detail = f"this key is also on line {self.lines[inner]}; keep one of the two"
                raise self._mistake(name_node, inner, detail)
            self.lines[inner] = name_node.start_mark.line + 1
            own[name] = self.read(value, inner, depth + 1)
        return merged | own

    def _merged(self, node: yaml.Node, key: str, depth: int) -> dict[str, JsonValue]:
        """The keys that `<<` brings in. The first mapping that has a key gives its value."""
        content = self.read(node, f"{key}.<<", depth + 1)
        merged: dict[str, JsonValue] = {}
        for mapping in content if isinstance(content, list) else [content]:
            if not isinstance(mapping, dict):
                raise self._mistake(node, key, "`<<` takes keys and values, such as *defaults")
            merged = mapping | merged
        return merged

    def _text(self, node: yaml.Node, key: str) -> str:
        text: str = node.value
        self._characters += len(text)
        try:
            # JSON writes a character such as an emoji as two escapes.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self._mistake(node, key, "a \\u escape here is half of a character") from None

    def _mistake(self, node: yaml.Node, key: str, detail: str) -> InvalidInputError:
        return InvalidInputError(detail, _place(self._path, node.start_mark.line + 1, key))


def _place(path: Path, line: int | None, key: str = "") -> str:
    place = f"{path}, line {line}" if line else str(path)
    return f"{place}: {key}" if key else place


class _AsWritten:
    """A number that keeps its spelling where text is wanted, as in `model: 3.10` or `name: 007`."""

    _spelling: str

    def spelled(self, spelling: str) -> Self:
        self._spelling = spelling
        return self

    def __str__(self) -> str:
        return self._spelling


class _Integer(_AsWritten, int): ...


class _Decimal(_AsWritten, float): ...


def _read_plain(text: str) -> JsonValue:
    """What an unquoted scalar means. This is YAML 1.2: `no`, `12:30` and dates are text."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return _Integer(text).spelled(text)
    if _DECIMAL.fullmatch(text):
        return _Decimal(text).spelled(text)
    return text
