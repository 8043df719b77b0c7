"""What an audit entry says of a change: which keys it touched, and never a secret."""

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from evalbus_shared.domain.access import Change

# Any text may hold a secret, such as a URL's path, so values are given only for these.
_KEYS_WITH_VALUES = ("role", "expires_at", "rpm", "calls", "tokens", "cost", "days")
_KEYS_WITH_SECRETS_INSIDE = ("params", "body")


def changes_made(body: object, before: object, after: object, is_update: bool) -> list[Change]:
    """`before` and `after` are the thing as GET shows it. `before` is None if it was not read."""
    is_an_entry = hasattr(after, "name") or before is not None
    if not isinstance(body, BaseModel) or not is_an_entry:
        return []
    changes = []
    for key, field in type(body).model_fields.items():
        old, new = getattr(before, key, None), getattr(after, key, None)
        # A secret reads the same after it is replaced, so the request has to tell.
        given = getattr(body, key)
        has_new_secret = not field.repr and given not in (None, old)
        has_new_secret |= key in _KEYS_WITH_SECRETS_INSIDE and given != new
        if key in _KEYS_WITH_VALUES:
            if old != new:
                values = to_jsonable_python({"before": old, "after": new})
                changes.append(Change(key=key, **values))
        elif is_update and (has_new_secret or (before is not None and old != new)):
            changes.append(Change(key=key))
    return changes
