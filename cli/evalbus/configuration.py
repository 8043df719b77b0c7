"""A server's settings, from the environment and the command line."""

from typing import Any

from pydantic import ValidationError

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.platform.process.settings import Settings


def read_settings(**given: Any) -> Settings:
    """What is given as None comes from the environment."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        name = f"EVALBUS_{first['loc'][0]}".upper() if first["loc"] else None
        raise InvalidInputError(first["msg"].removeprefix("Value error, "), name) from None
