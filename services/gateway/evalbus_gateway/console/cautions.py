"""What the console says before a harmful change, which goes on only once it is confirmed."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from evalbus_shared.domain.catalogue import Dependant


@dataclass
class UnconfirmedError(Exception):
    """`warning` says what will happen, and is followed by the `dependants`."""

    warning: str
    dependants: Sequence[Dependant] = ()
    is_blocked: bool = False

    @property
    def receipt(self) -> str:
        """What the confirming button posts. It no longer holds once there is more to say."""
        names = [(each.kind, each.name) for each in self.dependants]
        return sha256(ascii((self.warning, names)).encode()).hexdigest()[:16]
