"""The labels under which a reviewer sees the models' answers."""

import hmac
from string import ascii_uppercase

_LABELS = [*ascii_uppercase, *(f"A{letter}" for letter in ascii_uppercase)]


def labelled(models: list[str]) -> dict[str, str]:
    """The model behind each label."""
    return dict(zip(_LABELS, models, strict=False))


def shuffled(models: list[str], secret: str, seat: int, case: int) -> list[str]:
    """An order that is the same on every visit, and cannot be worked out without the secret.

    It covers models whose call failed too, so no label moves when a retry brings their answers.
    """

    def lot(model: str) -> bytes:
        return hmac.digest(secret.encode(), f"{seat}/{case}/{model}".encode(), "sha256")

    return sorted(models, key=lot)
