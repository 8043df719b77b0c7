"""HTML forms as trees of values, shaped like the specs that they become.

A control is named by its place in the spec, such as `tasks[0].judge.mode`, so an error's `field`
finds it again. `reviewers[]` adds to a list, and `params[0].key` with `params[0].value` to a
mapping. A name whose last part starts with `_` is for the page alone. A suffix says how the text is
read:

- `:json`, or `:loose`, which is JSON if it is that and else text: see typed_values.py
- `:lines`, a list with one item a line, or `:values`, one value or several with commas between
- `:secret`, a menu that keeps, replaces or removes a secret
- `:part`, a box that makes a part of the spec, be it empty
- `:steer`, a choice among controls, which is drawn again but is no part of the spec
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from evalbus_gateway.console import scorer_rows
from evalbus_gateway.console.places import (
    ControlError,
    Pairs,
    Place,
    Tree,
    as_list,
    children,
    leaves,
    name_of,
    parts_of,
    put,
    with_lists,
)
from evalbus_gateway.console.typed_values import (
    among_values,
    loosely,
    read_setting,
    split_values,
    stays_text,
)
from evalbus_gateway.signing_in import check_csrf
from evalbus_shared.domain.catalogue import Dependant
from evalbus_shared.domain.errors import (
    EvalbusError,
    ForbiddenError,
    InvalidInputError,
    TooLargeError,
)
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.messages.recognising import recognised
from evalbus_shared.domain.revisions import revision_of
from evalbus_shared.domain.specs.base import ModelT, parse
from evalbus_shared.platform.security.masking import MASK

# Mappings whose keys the user chooses, which even the general form of an entry shows as rows.
PAIRS = ("headers", "params", "labels", "capture")


@dataclass
class UnconfirmedError(Exception):
    """Holds up a harmful change. `warning` says what will happen, and the `dependants` follow."""

    warning: str
    dependants: Sequence[Dependant] = ()
    is_blocked: bool = False

    @property
    def receipt(self) -> str:
        """What the confirming button posts. It no longer holds once there is more to say."""
        names = [(each.kind, each.name) for each in self.dependants]
        return sha256(ascii((self.warning, names)).encode()).hexdigest()[:16]


class _Unreadable(str):
    """Text that should have been JSON, kept to be shown again."""


class _Steering(str):
    """What a `:steer` control holds."""


_JUST_ADDED = _Steering("just added")


class _NoSecret(str):
    """Empty, since the secret is to be removed or its replacement is yet to be typed."""

    choice = "remove"


class _AwaitedSecret(_NoSecret):
    choice = "replace"


_SECRET_CHOICES = {"keep": MASK, "remove": _NoSecret(), "replace": _AwaitedSecret()}


@dataclass(frozen=True)
class Blamed:
    """The control that shows an error. It has no `label` if it is only the first of a faulty part.

    `inside` is the rest of the error's place, where the control holds JSON or a list.
    """

    name: str
    label: str
    inside: str


@dataclass
class Form:
    """`intent` names the button that was pressed, and `result` is what it brought back.

    `revision` is that of the entry which the form was filled from. Once a save is refused for it,
    `newer` is the entry as it now stands. `confirmed` has the receipts of the cautions accepted.
    `key` stays the same from the form's first drawing on, so that a repeat can be told.
    """

    values: Tree = field(default_factory=dict)
    intent: str = ""
    added: str = ""
    error: EvalbusError | None = None
    blamed: Blamed | None = None
    result: object = None
    revision: str | None = None
    newer: "Form | None" = None
    caution: UnconfirmedError | None = None
    confirmed: list[str] = field(default_factory=list)
    is_redrawn: bool = False
    is_saved: bool = False
    key: str = ""
    _shown: set[Place] = field(default_factory=set)
    _keeps_unshown: bool = False
    _controls: int = 0

    @classmethod
    def of(cls, entry: BaseModel, shape: type[BaseModel]) -> "Form":
        dump = partial(entry.model_dump, mode="json", include=set(shape.model_fields))
        values = _with_plain_parts(dump(exclude_defaults=True), dump())
        return cls(scorer_rows.as_rows(values), revision=revision_of(entry, shape))

    @classmethod
    def posted(cls, pairs: list[tuple[str, str]]) -> "Form":
        buttons = dict(pairs)
        form = cls(
            intent=buttons.get("_intent", ""),
            revision=buttons.get("_newer") or buttons.get("_revision"),
            confirmed=[text for name, text in pairs if name == "_confirmed"],
            is_redrawn="_redraw" in buttons,
            key=buttons.get("_key", ""),
        )
        adding = buttons.get("_add")
        for name, text in pairs:
            place, _, reading = name.partition(":")
            # A blank box under a secret's menu must not undo the choice that was made there.
            is_kept = text or ((adding or form.is_redrawn) and f"{place}:secret" not in buttons)
            if is_kept and not place.rpartition(".")[2].startswith("_"):
                put(form.values, place, form._read(place, reading, text.replace("\r\n", "\n")))
        if adding:
            form._add(adding)
        form.values = with_lists(form.values)
        for found, value in list(leaves(form.values, ())):
            if value is _JUST_ADDED:
                form.added = name_of(found[:-1])
                del form.mapping(form.added)["added"]
        return form

    def _add(self, button: str) -> None:
        """The button names a list, or says `PLACE=JSON` for a part and what it starts with."""
        place, has_start, written = button.partition("=")
        start = loosely(written) if has_start else {}
        if not isinstance(start, dict):
            raise InvalidInputError(say("library.no_such_field"), place[:200])
        # Rows that were removed leave gaps, so its place is known only once they are closed.
        put(self.values, place if has_start else f"{place}[]", start | {"added": _JUST_ADDED})

    @property
    def is_ready(self) -> bool:
        return not self.added and self.error is None

    def lasting_key(self) -> str:
        self.key = self.key or secrets.token_hex(16)
        return self.key

    def spec(self, shape: type[ModelT], *without: str, **instead: object) -> ModelT:
        left_out = {*without, *instead}
        values = {key: value for key, value in self.values.items() if key not in left_out}
        return parse(shape, scorer_rows.as_keys(_for_a_spec(values, ())) | instead)

    def for_a_spec(self, place: str) -> Any:
        """A copy of what is there, with its rows of `key` and `value` as mappings."""
        return _for_a_spec(self.get(place, None), tuple(parts_of(place)))

    def get(self, place: str, default: Any = "") -> Any:
        value: Any = self.values
        for part in parts_of(place):
            if isinstance(part, int):
                value = dict(enumerate(as_list(value)))
            if not isinstance(value, dict) or value.get(part) is None:
                return default
            value = value[part]
        return value

    def has(self, place: str) -> bool:
        """Also for a part with nothing in it."""
        return self.get(place, None) is not None

    def items(self, place: str) -> list[Any]:
        return as_list(self.get(place))

    def mapping(self, place: str) -> Tree:
        found = self.get(place)
        return found if isinstance(found, dict) else {}

    def text(self, name: str, default: Any = "") -> str:
        """What the control of that name holds."""
        place, _, reading = name.partition(":")
        owner, _, key = place.rpartition(".")
        if reading in ("loose", "values") and self.mapping(owner).get(key, "") is None:
            return "null"
        return as_text(self.get(place, default), reading)

    def newer_text(self, name: str, default: Any = "") -> str | None:
        """What is now saved for that control, where a save from this form would change it."""
        saved = self.newer.text(name, default) if self.newer else None
        return None if saved == self.text(name, default) else saved

    def keep_unshown(self) -> None:
        self._keeps_unshown = True

    def show(self, name: str) -> None:
        """Notes that the page has a control of that name."""
        self._shown.add(tuple(parts_of(name.partition(":")[0].removesuffix("[]"))))

    def unshown(self, within: str = "") -> list[tuple[str, str]]:
        """Hidden controls for the values that have none so far, lest a save drop them."""
        if not self._keeps_unshown:
            return []
        start = tuple(parts_of(within))
        found = list(self._without_control(self.get(within, {}) if within else self.values, start))
        self._shown.add(start)
        return [(f"{name_of(place)}:json", to_json(value).decode()) for place, value in found]

    def _without_control(self, value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
        if place in self._shown or value == {} or isinstance(value, _Steering):
            return
        if place and not any(shown[: len(place)] == place for shown in self._shown):
            yield place, value
        elif isinstance(value, dict | list):
            for part, inner in children(value):
                yield from self._without_control(inner, (*place, part))

    def rows(self, place: str, least: int = 0) -> list[str]:
        return [f"{place}[{number}]" for number in range(max(len(self.items(place)), least))]

    def new_id(self) -> str:
        self._controls += 1
        return f"control-{self._controls}"

    def problem(self, name: str, label: str = "") -> str:
        """The error's words, for the first control at or near the place that it names."""
        if self.error is None or not self.error.field:
            return ""
        if self.blamed:
            # Of several controls with one name, only the page's script knows which is shown.
            return self.error.detail if name == self.blamed.name else ""
        here = tuple(parts_of(name.partition(":")[0].removesuffix("[]")))
        there = self._place_of(self.error.field)
        if here[: len(there)] != there[: len(here)]:
            return ""
        is_own = len(here) <= len(there)
        self.blamed = Blamed(name, label if is_own else "", name_of(there[len(here) :]))
        return self.error.detail

    def problem_of_row(self, row: str) -> str:
        """The error's words if it is about that row as a whole, so that no control is blamed."""
        if self.error is None or not self.error.field or self.blamed:
            return ""
        if self._place_of(self.error.field) != tuple(parts_of(row)):
            return ""
        self.blamed = Blamed(row, "", "")
        return self.error.detail

    def _place_of(self, name: str) -> Place:
        """A spec has `params.seed` where a form has a row of `params`."""
        if not isinstance(self.error, ControlError):
            name = scorer_rows.place_in_form(self.values, name)
        place = tuple(parts_of(name))
        for depth in range(1, len(place)):
            mapping, key = name_of(place[:depth]), name_of(place[depth:])
            for row in self.rows(mapping) if isinstance(self.get(mapping), list) else []:
                if self.text(f"{row}.key") == key:
                    return tuple(parts_of(f"{row}.value"))
        return place

    def _read(self, place: str, reading: str, text: str) -> Any:
        if not text or not reading:
            return text
        if reading == "secret":
            return _SECRET_CHOICES.get(text, MASK)
        if reading == "part":
            return {}
        if reading == "steer":
            return _Steering(text)
        if reading == "values":
            values = split_values(text)
            return values[0] if len(values) == 1 else values
        if reading == "lines":
            return [line.strip() for line in text.split("\n") if line.strip()]
        try:
            if reading == "loose":
                return read_setting(text)
            return from_json(text, allow_inf_nan=False)
        except ValueError as error:
            self.error = ControlError(say("library.not_json", cause=recognised(error)), place)
            return _Unreadable(text)


async def read_form(request: web.Request, secret: str) -> Form:
    """`secret` is the cookie that the form's CSRF token was made from."""
    try:
        pairs = parse_qsl((await request.read()).decode(errors="replace"), keep_blank_values=True)
    except web.HTTPRequestEntityTooLarge:
        raise TooLargeError(say("library.form_too_large")) from None
    if not secret:
        raise ForbiddenError(say("library.needs_cookies"))
    check_csrf(secret, dict(pairs).get("_csrf", ""))
    return Form.posted(pairs)


def as_text(value: Any, reading: str = "") -> str:
    """The text that reads back as this value."""
    if reading == "secret":
        return "keep" if value == MASK else getattr(value, "choice", "replace")
    if value == "" or isinstance(value, _Unreadable | _Steering):
        return str(value)
    if reading == "values":
        several = value if isinstance(value, list) and len(value) > 1 else [value]
        return ", ".join(map(among_values, several))
    if reading == "lines" and isinstance(value, list):
        return "\n".join(map(str, value))
    if isinstance(value, str) and not (reading == "json" or (reading and not stays_text(value))):
        return value
    if isinstance(value, float) and not reading:
        return repr(value).removesuffix(".0")
    return to_json(value).decode()


def _for_a_spec(node: Any, place: Place) -> Any:
    if isinstance(node, _AwaitedSecret):
        raise ControlError(say("library.type_the_secret"), name_of(place))
    if isinstance(node, Pairs):
        return _as_mapping(node, place)
    if isinstance(node, list):
        return [_for_a_spec(item, (*place, number)) for number, item in enumerate(node)]
    if isinstance(node, dict):
        kept = {key: value for key, value in node.items() if not isinstance(value, _Steering)}
        return {key: _for_a_spec(value, (*place, key)) for key, value in kept.items()}
    return node


def _as_mapping(rows: Pairs, place: Place) -> Tree:
    mapping: Tree = {}
    for number, row in enumerate(rows):
        key, control = as_text(row.get("key", "")), name_of((*place, number, "key"))
        if place[-1] in PAIRS:
            key = key.strip()
        if not key:
            raise ControlError(say("library.row_without_a_name"), control)
        if key in mapping:
            raise ControlError(say("shape.repeated", name=key), control)
        mapping[key] = _for_a_spec(row.get("value", ""), (*place, number, "value"))
    return mapping


def _with_plain_parts(brief: Any, whole: Any) -> Any:
    """A part that has only its defaults is spelt out, or it would pass for one that is absent."""
    if not isinstance(brief, dict | list):
        return brief
    if brief == {}:
        return {key: value for key, value in whole.items() if value not in (None, [], {})}
    for part, inner in children(brief):
        brief[part] = _with_plain_parts(inner, whole[part])  # type: ignore[index]
    return brief
