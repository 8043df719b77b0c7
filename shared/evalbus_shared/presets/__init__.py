"""Public benchmarks by name. A preset becomes an ordinary task on one JSON Lines file."""

from evalbus_shared.presets.catalogue import PresetInfo, describe
from evalbus_shared.presets.expansion import PresetFile, expand, expand_on_server

__all__ = ["PresetFile", "PresetInfo", "describe", "expand", "expand_on_server"]
