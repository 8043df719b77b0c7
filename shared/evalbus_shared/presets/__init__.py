"""Public data by name. A task with a `preset` or a `hub` becomes an ordinary one on files."""

from evalbus_shared.presets.catalogue import describe
from evalbus_shared.presets.definition import PresetInfo
from evalbus_shared.presets.expansion import PresetFile, expand, expand_on_server, fetch_on_server

__all__ = ["PresetFile", "PresetInfo", "describe", "expand", "expand_on_server", "fetch_on_server"]
