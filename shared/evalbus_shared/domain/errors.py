"""The errors that users see. Each crosses the bus and HTTP as itself."""

from typing import Any, ClassVar

from evalbus_shared.domain.messages import code_of, say, values_of


class EvalbusError(Exception):
    """The base of every evalbus error. `field` names the place in the input, if there is one."""

    status: ClassVar[int] = 500

    def __init__(self, detail: str, field: str | None = None) -> None:
        super().__init__(detail, field)
        self.detail = detail
        self.field = field

    @property
    def code(self) -> str | None:
        """Names the kind of message, whatever its wording."""
        return code_of(self.detail)

    @property
    def values(self) -> dict[str, Any]:
        """What the message was made from."""
        return values_of(self.detail)

    def __str__(self) -> str:
        if not self.field:
            return self.detail
        return say("common.at", place=self.field, problem=self.detail)


class UnauthorizedError(EvalbusError):
    """The token or password is missing or wrong."""

    status = 401


class ForbiddenError(EvalbusError):
    """The caller is known, and may not do this."""

    status = 403


class NotFoundError(EvalbusError):
    """Nothing has that name."""

    status = 404


class ConflictError(EvalbusError):
    """The name is taken, or the thing's state does not allow the change."""

    status = 409


class ChangedError(EvalbusError):
    """The thing has changed since the revision that a save names. Nothing was saved."""

    status = 412


class TooLargeError(EvalbusError):
    """The input is past a stated limit."""

    status = 413


class InvalidInputError(EvalbusError):
    """The input is wrong. Nothing was changed and no model was called."""

    status = 422


class TooManyError(EvalbusError):
    """Too many requests, unfinished runs or sign-in attempts. It may work later."""

    status = 429

    @property
    def retry_after(self) -> int | None:
        """The seconds until it will work, where that is known."""
        return self.values.get("retry_after")


class UnavailableError(EvalbusError):
    """A service or a back end is away. It may work later."""

    status = 503


def error_for_status(status: int, detail: str, field: str | None = None) -> EvalbusError:
    """Rebuild the error that another process raised."""
    kinds = {kind.status: kind for kind in EvalbusError.__subclasses__()}
    kinds[400] = InvalidInputError
    return kinds.get(status, EvalbusError)(detail, field)
