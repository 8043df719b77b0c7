"""A dataset's rows, files and versions. Uploads go from the browser straight to the API."""

from contextlib import suppress

from aiohttp import web

from evalbus_gateway.api import datasets
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.images import images_of
from evalbus_shared.domain.errors import InvalidInputError, NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.specs.base import Spec
from evalbus_shared.domain.specs.datasets import DatasetName, ReadOptions
from evalbus_shared.domain.specs.tasks import HubSpec

ROWS_PER_PAGE = 25

pages = Pages()


class _FromTheHub(Spec):
    name: DatasetName
    hub: HubSpec


@pages.form("/new/datasets/hub")
async def from_the_hub(visit: Visit) -> web.Response:
    async def fetch(form: Form) -> web.Response:
        wanted = form.spec(_FromTheHub)
        with suppress(NotFoundError):
            await datasets.entries.get(visit.call, wanted.name)
            visit.confirm(say("library.dataset_exists", name=wanted.name))
        await datasets.fetch_from_hub(visit.call, wanted.name, wanted.hub)
        return visit.go("datasets", wanted.name, "rows", done="uploaded")

    await datasets.fetch_from_hub.admit(visit.call)
    return await visit.edit("datasets/hub.html", Form(), fetch, section="datasets")


@pages.page("/datasets/{name}/rows")
async def rows(visit: Visit) -> web.Response:
    entry = await datasets.entries.get(visit.call, visit.path["name"])
    query = visit.query(datasets.RowsQuery, limit=ROWS_PER_PAGE)
    query.version = query.version or entry.version or None
    files = await datasets.visible_files(visit.call, entry.name, query.version)
    if query.file and all(file.name != query.file for file in files):  # It is another version's.
        return visit.go("datasets", entry.name, "rows", version=query.version)
    page = await datasets.list_rows(visit.call, entry.name, query)
    return visit.render(
        "datasets/rows.html",
        section="datasets",
        entry=entry,
        files=files,
        query=query,
        page=page,
        images=[images_of(row, files) for row in page.items],
    )


@pages.page("/datasets/{name}/versions")
async def versions(visit: Visit) -> web.Response:
    entry = await datasets.entries.get(visit.call, visit.path["name"])
    page = await datasets.list_versions(visit.call, entry.name, visit.paging)
    return visit.render("datasets/versions.html", section="datasets", entry=entry, page=page)


@pages.page("/datasets/{name}/versions/diff")
async def diff(visit: Visit) -> web.Response:
    entry = await datasets.entries.get(visit.call, visit.path["name"])
    try:
        query = visit.query(datasets.DiffQuery)
    except InvalidInputError as error:
        form = Form(dict(visit.request.query), error=error)
        return visit.render(
            "datasets/diff.html", error.status, section="datasets", entry=entry, form=form
        )
    page = await datasets.diff_versions(visit.call, entry.name, query)
    after = query.after or entry.version
    return visit.render(
        "datasets/diff.html",
        section="datasets",
        entry=entry,
        page=page,
        before=query.before or max(after - 1, 0),
        after=after,
    )


@pages.action("/datasets/{name}/files/{file}/delete")
async def delete_file(visit: Visit) -> web.Response:
    name, file = visit.path["name"], visit.path["file"]
    # Runs and published benchmarks keep the version that they have.
    warning = say("library.file_goes", file=file)
    await visit.confirm_change("dataset", name, warning, only=("draft", "model"))
    entry = await datasets.delete_file(visit.call, name, file)
    return visit.go("datasets", entry.name, "versions", done="deleted")


@pages.action("/datasets/{name}/files/{file}/reread")
async def reread_file(visit: Visit) -> web.Response:
    assert visit.form, "an action is always posted"
    options = visit.form.spec(ReadOptions)
    entry = await datasets.reread_file(visit.call, visit.path["name"], visit.path["file"], options)
    return visit.go("datasets", entry.name, "rows", done="saved")
