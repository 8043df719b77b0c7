"""What the launcher hands to each service."""

from dataclasses import dataclass

from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.ports.bus import Bus
from evalbus_shared.ports.documents import Documents
from evalbus_shared.process.settings import Settings


@dataclass(frozen=True)
class Backends:
    settings: Settings
    bus: Bus
    documents: Documents
    blobs: Blobs
