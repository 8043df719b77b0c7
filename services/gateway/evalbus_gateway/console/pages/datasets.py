"""A dataset's rows, files and versions. Uploads go from the browser straight to the API."""

from aiohttp import web

from evalbus_gateway.api import datasets
from evalbus_gateway.console.entries import Kind
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_shared.specs.datasets import DatasetSpec, ReadOptions

_ROWS_PER_PAGE = 25

pages = Pages()

Kind(
    "datasets",
    DatasetSpec,
    datasets.list_datasets,
    datasets.get_dataset,
    datasets.create_dataset,
    datasets.update_dataset,
    datasets.delete_dataset,
    needed_as="dataset",
).declare(pages)


@pages.page("/datasets/{name}/rows")
async def rows(visit: Visit) -> web.Response:
    entry = await datasets.get_dataset(visit.call, visit.path["name"])
    query = visit.query(datasets.RowsQuery, limit=_ROWS_PER_PAGE)
    page = await datasets.list_rows(visit.call, entry.name, query) if entry.version else None
    return visit.render("datasets/rows.html", section="datasets", entry=entry, page=page)


@pages.page("/datasets/{name}/versions")
async def versions(visit: Visit) -> web.Response:
    entry = await datasets.get_dataset(visit.call, visit.path["name"])
    page = await datasets.list_versions(visit.call, entry.name, visit.paging)
    return visit.render("datasets/versions.html", section="datasets", entry=entry, page=page)


@pages.action("/datasets/{name}/files/{file}/delete")
async def delete_file(visit: Visit) -> web.Response:
    entry = await datasets.delete_file(visit.call, visit.path["name"], visit.path["file"])
    return visit.go("datasets", entry.name, "versions", done="deleted")


@pages.action("/datasets/{name}/files/{file}/reread")
async def reread_file(visit: Visit) -> web.Response:
    assert visit.form, "an action is always posted"
    options = visit.form.spec(ReadOptions)
    entry = await datasets.reread_file(visit.call, visit.path["name"], visit.path["file"], options)
    return visit.go("datasets", entry.name, "rows", done="saved")
