"""Result events, read from the gateway's server-sent event stream."""

import time
from collections.abc import Iterator
from contextlib import suppress

import httpx

from evalbus.sdk.http import Http, lines_of
from evalbus_shared.domain.events import Event

_SILENCE_SECONDS = 30
_RECONNECT_SECONDS = 0.2


def follow(http: Http, route: str, after: str | None, run: str | None) -> Iterator[Event]:
    """Each event once and in order. A stream that breaks is opened again where it stopped."""
    while True:
        # Only a stream that was open is forgiven. Failing to open one, after retries, is an error.
        with (
            http.stream(route, {"after": after, "run": run}, _SILENCE_SECONDS) as response,
            suppress(httpx.TransportError),
        ):
            for fields in _messages(lines_of(response)):
                after = fields.get("id", after)
                if "data" in fields:
                    yield Event.model_validate_json(fields["data"])
        time.sleep(_RECONNECT_SECONDS)


def _messages(lines: Iterator[bytes]) -> Iterator[dict[str, str]]:
    fields: dict[str, str] = {}
    for line in lines:
        if line:
            name, _, value = line.decode().partition(":")
            fields[name] = value.removeprefix(" ")
        else:
            yield fields
            fields = {}
