"""Release 2 stored its own two notes on a dataset as English alone, without their codes."""

import re

from evalbus_registry.migrations.frame import Json
from evalbus_shared.domain.messages import code_of, say, values_of

_CAN_CHANGE = re.compile(r"(.+) can change on the hub\. .+ `revision: (\w+)`\.")
_LEAVES_OUT = re.compile(r"The preset (\S+) leaves out [^:]+: (.+)\. To ask them too, .+")
_COUNT = re.compile(r"(\d[\d,]*) of (\d[\d,]*) in ([^,]+)")


def give_notes_their_codes(dataset: Json) -> None:
    codes = [_code_for(note) for note in dataset.get("notes", [])]
    if any(codes):
        dataset["codes"] = {"notes": codes}


def _code_for(note: str) -> Json | None:
    """None for a user's own note, and for one that a user has edited."""
    if found := _CAN_CHANGE.fullmatch(note):
        message = say("preset.can_change", repo=found[1], commit=found[2])
    elif found := _LEAVES_OUT.fullmatch(note):
        counts = [
            say("preset.left_out_of", count=_number(count), total=_number(total), subset=subset)
            for count, total, subset in _COUNT.findall(found[2])
        ]
        what = say("preset.several_answers")
        message = say("preset.leaves_out", preset=found[1], what=what, counts=counts)
    else:
        return None
    return {"code": code_of(message), "values": values_of(message)} if message == note else None


def _number(text: str) -> int:
    return int(text.replace(",", ""))
