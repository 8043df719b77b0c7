"""What the command line changes in an eval file before it is read as a spec."""

import re
from dataclasses import dataclass, field
from typing import Any

from evalbus.evalfile.document import Document, read_value
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.specs.base import suggest

_STEP = re.compile(r"\[([^\]]+)\]|([^.\[\]]+)")
_KEY = re.compile(r"[^.\[\]]+(\.[^.\[\]]+|\[[^\]]+\])*")


@dataclass(frozen=True)
class Overrides:
    """`settings` are each KEY=VALUE. `notes` gathers what the user should hear of."""

    settings: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    limit: int | None = None
    models: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def apply(self, document: Document) -> None:
        content = document.content
        if not isinstance(content, dict):
            return  # It is refused when it is read as a spec.
        for setting in self.settings:
            _set(document, setting)
        for name, value in self.labels.items():
            _put(document, ["labels", name], value.replace("${", "$${"), "--label")
        if self.limit is not None:
            _put(document, ["sample" if content.get("sample") else "limit"], self.limit, "--limit")
        if self.models:
            self._choose_models(document, content)

    def _choose_models(self, document: Document, content: dict[str, Any]) -> None:
        """A name that the file does not have is that of a registered model."""
        listed = content.get("models")
        written = {_name_of(each): each for each in listed} if isinstance(listed, list) else {}
        content["models"] = [written.get(name, name) for name in self.models]
        for key in [key for key in document.flags if key.startswith("models")]:
            del document.flags[key]
        for number, name in enumerate(self.models):
            document.flags[f"models[{number}]"] = f"--model {name}"
        left_out, gates = written.keys() - set(self.models), content.get("gates")
        if isinstance(gates, list):
            content["gates"] = [gate for gate in gates if not _concerns(gate, left_out)]
            if dropped := len(gates) - len(content["gates"]):
                self.notes.append(
                    f"{dropped} of the gates name a model that --model leaves out, "
                    "and are not checked."
                )


def _concerns(gate: object, models: set[str]) -> bool:
    named = [gate.get("model"), gate.get("not_worse_than")] if isinstance(gate, dict) else []
    return any(isinstance(name, str) and name in models for name in named)


def _set(document: Document, setting: str) -> None:
    key, equals, text = setting.partition("=")
    if not equals or not _KEY.fullmatch(key):
        raise InvalidInputError(
            "write KEY=VALUE, such as models[0].params.temperature=0.7", "--set"
        )
    steps = [bracketed or plain for bracketed, plain in _STEP.findall(key)]
    if steps[0] == "models" and steps[2:3] == ["vary"] and len(steps) > 4:
        steps[3:] = [".".join(steps[3:])]  # A key of `vary` has dots of its own.
    _put(document, steps, read_value(text, f"--set {key}"), "--set")


def _put(document: Document, steps: list[str], value: object, flag: str) -> None:
    node: Any = document.content
    place = ""
    for depth, step in enumerate(steps, start=1):
        slot: str | int = step
        if isinstance(node, list):
            slot = _item_called(step, node, f"{flag}: {place}")
        elif not isinstance(node, dict):
            problem = f"it has no keys of its own, so set {place} as a whole"
            raise InvalidInputError(problem, f"{flag}: {place}")
        place += f"[{slot}]" if isinstance(slot, int) else f".{slot}" if place else slot
        if isinstance(node, dict) and node.get(step) is None:
            node[step], document.flags[place] = {}, flag
        if depth == len(steps):
            node[slot] = value
        node = node[slot]
    document.flags[place] = flag


def _item_called(step: str, items: list[Any], place: str) -> int:
    """By its name, or by its number from 0."""
    names = [_name_of(item) for item in items]
    if step in names:
        return names.index(step)
    if step.isascii() and step.isdecimal() and len(step) < 10 and int(step) < len(items):
        return int(step)
    known = [name or str(number) for number, name in enumerate(names)]
    raise InvalidInputError(f"it has no item '{step}'; {suggest(step, known)}", place)


def _name_of(item: object) -> str:
    return str(item.get("name", "") if isinstance(item, dict) else item)
