"""Exit statuses."""

from enum import IntEnum

from evalbus_shared.errors import EvalbusError, TooManyError


class Exit(IntEnum):
    COMPLETED = 0
    GATE_FAILED = 1
    BAD_INPUT = 2
    UNFINISHED = 3


def exit_for(error: EvalbusError) -> Exit:
    may_work_later = error.status >= 500 or isinstance(error, TooManyError)
    return Exit.UNFINISHED if may_work_later else Exit.BAD_INPUT
