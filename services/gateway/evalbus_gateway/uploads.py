"""Making a file part of a dataset. The new version appears whole or not at all."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from evalbus_gateway.bodies import within_limit
from evalbus_gateway.call import Call, Upload
from evalbus_shared.contracts.catalogue import AddDatasetFile, Dataset
from evalbus_shared.contracts.datasets import DatasetFile, IngestFile
from evalbus_shared.errors import EvalbusError, UnavailableError
from evalbus_shared.messages import say
from evalbus_shared.specs.datasets import ReadOptions
from evalbus_shared.store.storage import upload_prefix

ORIGINAL = "original"


@asynccontextmanager
async def spooled(upload: Upload, most_bytes: int) -> AsyncIterator[Path]:
    """The upload as a temporary file, so that nothing is stored until all of it is here."""
    with NamedTemporaryFile(prefix="evalbus-upload-") as spool:
        try:
            async for chunk in within_limit(upload, most_bytes):
                await asyncio.to_thread(spool.write, chunk)
            spool.flush()
        except OSError as error:
            raise UnavailableError(say("request.cannot_hold_file", cause=error.strerror)) from error
        yield Path(spool.name)


async def add_file(
    call: Call, dataset: str, name: str, source: Path, options: ReadOptions
) -> Dataset:
    prefix = upload_prefix(call.workspace, secrets.token_hex(12))
    file = await _ingest(call, name, source, prefix, options)
    try:
        return await call.ask(AddDatasetFile(workspace=call.workspace, name=dataset, file=file))
    except UnavailableError:
        raise  # The version may have been made all the same. If not, the registry tidies up.
    except EvalbusError:
        await _discard(call, prefix)
        raise


async def _ingest(
    call: Call, name: str, source: Path, prefix: str, options: ReadOptions
) -> DatasetFile:
    most_bytes = call.backends.settings.max_upload_bytes
    request = IngestFile(name=name, prefix=prefix, most_bytes=most_bytes, **dict(options))
    try:
        await call.backends.blobs.upload(prefix + ORIGINAL, source)
        return await call.ask(request)
    except EvalbusError:
        await _discard(call, prefix)
        raise


async def _discard(call: Call, prefix: str) -> None:
    with suppress(UnavailableError):
        await call.backends.blobs.delete_prefix(prefix)
