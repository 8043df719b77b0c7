"""The `evalbus` command."""

import atexit
import gc
import sys
import traceback

from evalbus.commands.app import app
from evalbus.commands.exits import Exit, exit_for
from evalbus.commands.terminal import warn
from evalbus_shared.errors import EvalbusError


def _collect_garbage_less_often() -> None:
    """Imports and samples make many objects but few cycles, and the exit needs no sweep."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def main() -> None:
    _collect_garbage_less_often()
    try:
        app(prog_name="evalbus")
    except EvalbusError as error:
        warn(f"error: {error}")
        sys.exit(exit_for(error))
    except OSError as error:
        warn(f"error: {error}")
        sys.exit(Exit.UNFINISHED)
    except Exception:
        # Python's own status for a crash is 1, which would read as a gate that failed.
        traceback.print_exc()
        sys.exit(Exit.UNFINISHED)


if __name__ == "__main__":
    main()
