"""Revisions, by which a save is kept from overwriting a change that its author has not seen.

A revision is a hash of what a user can read and write of a thing. Nothing more is stored.
A secret counts as its mask.
"""

import json
from hashlib import sha256

from pydantic import BaseModel

from evalbus_shared.domain.errors import ChangedError
from evalbus_shared.domain.messages import say


def revision_of(shown: BaseModel, spec: type[BaseModel]) -> str:
    """Only the keys of `spec` count, and not what merely informs, such as a last delivery."""
    keys = shown.model_dump(mode="json", include=set(spec.model_fields), exclude_defaults=True)
    return sha256(json.dumps(keys, sort_keys=True).encode()).hexdigest()[:16]


def check_revision(seen: str | None, shown: BaseModel, spec: type[BaseModel]) -> None:
    """It is atomic inside the `change` of `Collection.update`. A save that saw none passes."""
    if seen is not None and seen != revision_of(shown, spec):
        raise ChangedError(say("library.changed"))
