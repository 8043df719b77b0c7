"""The three kinds of contract: a message, a request that expects a reply, and a stored thing."""

from datetime import UTC, datetime
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

from evalbus_shared.errors import EvalbusError

FORMAT_VERSION = 1

ReplyT = TypeVar("ReplyT")
ItemT = TypeVar("ItemT")


class Message(BaseModel):
    """Unknown keys are ignored, so that two releases can run side by side during an upgrade."""

    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)


class Request(Message, Generic[ReplyT]):
    """A question for one service. The class's name is its subject on the bus."""

    timeout: ClassVar[float] = 20

    # Never filled. It is here so that pydantic works out the reply's type for each subclass.
    expects: tuple[ReplyT, ...] = Field((), exclude=True, repr=False)


class Stored(Message):
    """A document or a blob."""

    format: int = FORMAT_VERSION

    @field_validator("format")
    @classmethod
    def _is_readable(cls, version: int) -> int:
        if version > FORMAT_VERSION:
            raise EvalbusError(
                f"this data has format {version} and this release reads up to {FORMAT_VERSION}; "
                "upgrade evalbus"
            )
        return version


class Page(Message, Generic[ItemT]):
    items: list[ItemT]
    next: str | None = None


def now() -> datetime:
    return datetime.now(UTC)
