"""Regular expressions that are compiled when they are first used.

The readers of answers have so many that compiling them all would slow every start.
"""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, text: str, flags: int) -> None:
        self._source = text, flags

    def __getattr__(self, name: str) -> Any:
        """Each method is looked up once, and then stays on this object."""
        method = getattr(re.compile(*self._source), name)
        setattr(self, name, method)
        return method


def lazy_pattern(text: str, flags: int = 0) -> re.Pattern[str]:
    return cast(re.Pattern[str], _LazyPattern(text, flags))
