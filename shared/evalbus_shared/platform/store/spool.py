"""Bytes by key, in a temporary file, for whatever may be too large for memory."""

from collections.abc import Iterator, MutableMapping
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO, TypeVar

KeyT = TypeVar("KeyT")

BUFFER_BYTES = 2**16


class Spool(MutableMapping[KeyT, bytes]):
    """It can also start from parts of a file that exists."""

    def __init__(self) -> None:
        self._spans: dict[KeyT, tuple[int, int]] = {}
        self._end = 0
        self._is_at_end = False

    def adopt(self, file: IO[bytes], spans: dict[KeyT, tuple[int, int]]) -> None:
        """`spans` has the start and the size of each value. The file is now the spool's."""
        self._file, self._spans = file, spans
        self._end = file.seek(0, 2)

    def size_of(self, key: KeyT) -> int:
        return self._spans[key][1]

    def close(self) -> None:
        if "_file" in vars(self):
            self._file.close()

    def __setitem__(self, key: KeyT, data: bytes) -> None:
        if not self._is_at_end:  # Seeking would empty the buffer for each value.
            self._file.seek(self._end)
            self._is_at_end = True
        self._spans[key] = self._end, len(data)
        self._end += self._file.write(data)

    def __getitem__(self, key: KeyT) -> bytes:
        start, size = self._spans[key]
        self._is_at_end = False
        self._file.seek(start)
        return self._file.read(size)

    def __delitem__(self, key: KeyT) -> None:
        del self._spans[key]

    def __contains__(self, key: object) -> bool:
        return key in self._spans

    def __iter__(self) -> Iterator[KeyT]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    @cached_property
    def _file(self) -> IO[bytes]:
        return TemporaryFile(buffering=BUFFER_BYTES, prefix="evalbus-")
