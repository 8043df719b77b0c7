"""The files that runs wrote under their `output` prefix."""

from typing import Annotated

from pydantic import AfterValidator, Field

from evalbus_gateway import blindfold
from evalbus_gateway.api.shapes import Paging
from evalbus_gateway.call import Call, Download
from evalbus_gateway.routes import Routes
from evalbus_gateway.streaming import BYTES, blob_chunks
from evalbus_shared.contracts.api import OutputFile
from evalbus_shared.contracts.base import Page
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.messages import say
from evalbus_shared.ports.blobs import checked
from evalbus_shared.store.storage import output_root

routes = Routes("Output")


def _plain(path: str) -> str:
    path = path.removesuffix("/")
    try:
        return checked(path)
    except InvalidInputError:
        raise ValueError(say("request.bad_output_path")) from None


OutputPath = Annotated[str, Field(min_length=1, max_length=600), AfterValidator(_plain)]


class OutputQuery(Paging):
    prefix: OutputPath | None = Field(None, description="A folder, such as a run's `output`.")


@routes.get("/output", "viewer")
async def list_output(call: Call, query: OutputQuery) -> Page[OutputFile]:
    """List the files that runs wrote under their `output`, by path."""
    await blindfold.check_output(call)
    root = output_root(call.workspace)
    files: list[OutputFile] = []
    async for blob in call.backends.blobs.scan(f"{root}{query.prefix}/" if query.prefix else root):
        path = blob.key.removeprefix(root)
        if path <= (query.cursor or ""):
            continue
        if len(files) == query.limit:
            return Page(items=files, next=files[-1].path)
        files.append(OutputFile(path=path, size=blob.size, modified=blob.modified))
    return Page(items=files)


@routes.get("/output/{path}", "viewer", BYTES)
async def download_output(call: Call, path: OutputPath) -> Download:
    """Download one of those files."""
    await blindfold.check_output(call)
    chunks = blob_chunks(call.backends.blobs, output_root(call.workspace) + path)
    return Download(BYTES, chunks, path.rpartition("/")[2])
