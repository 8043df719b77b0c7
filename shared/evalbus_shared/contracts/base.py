"""The three kinds of contract: a message, a request that expects a reply, and a stored thing."""

from datetime import UTC, datetime
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator

from evalbus_shared.errors import EvalbusError
from evalbus_shared.formats import FIRST_FORMAT, format_needed, newest_format

ReplyT = TypeVar("ReplyT")
ItemT = TypeVar("ItemT")


class Message(BaseModel):
    """Unknown keys are ignored. `formats` says how to add one that must not be."""

    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)


class Request(Message, Generic[ReplyT]):
    """A question for one service. The class's name is its subject on the bus."""

    timeout: ClassVar[float] = 20

    # Never filled. It is here so that pydantic works out the reply's type for each subclass.
    expects: tuple[ReplyT, ...] = Field((), exclude=True, repr=False)


class Stored(Message):
    """A document or a blob. It is written in the lowest format that holds it."""

    format: int = FIRST_FORMAT

    @field_validator("format")
    @classmethod
    def _is_readable(cls, version: int) -> int:
        if version > newest_format(cls):
            raise EvalbusError(
                f"this data has format {version} and this release reads up to "
                f"{newest_format(cls)}; upgrade evalbus"
            )
        return version

    @field_serializer("format")
    def _as_needed(self, _: int) -> int:
        return format_needed(self)


class Page(Message, Generic[ItemT]):
    items: list[ItemT]
    next: str | None = None


def now() -> datetime:
    return datetime.now(UTC)
