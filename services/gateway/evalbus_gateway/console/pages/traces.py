"""A dataset's traces as dialogues, the newest first, and making a dataset to send them to."""

from dataclasses import dataclass
from datetime import datetime

from aiohttp import web
from pydantic import JsonValue

from evalbus_gateway.api import datasets, traces
from evalbus_gateway.api.shapes import Paging
from evalbus_gateway.console.forms import Form
from evalbus_gateway.console.visit import Pages, Visit
from evalbus_gateway.signing_in import public_url
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.catalogue import Dataset
from evalbus_shared.domain.chat import ChatMessage, Line
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.specs.base import parse
from evalbus_shared.domain.specs.datasets import DatasetSpec
from evalbus_shared.domain.text.dialogue import lines_of
from evalbus_shared.domain.traces import DEFAULT_DAYS, TraceId

Cells = dict[str, JsonValue]

_PER_PAGE = 20

pages = Pages()


class _Query(Paging):
    id: TraceId | None = None


@dataclass(frozen=True)
class _Shown:
    """A trace that failed, or has no content, has at most its question as `lines`."""

    cells: Cells
    time: datetime
    lines: list[Line]
    error: str | None

    @classmethod
    def of(cls, cells: Cells, problems: list[str]) -> "_Shown":
        messages = cells["messages"] or cells["input"] or []
        if not isinstance(messages, list):
            messages = [{"role": "user", "content": messages}]
        lines = lines_of([ChatMessage.model_validate(each) for each in messages])
        # A row has only the English of a problem, and the status has its code.
        error = next((each for each in problems if each == cells["error"]), cells["error"])
        time = datetime.fromisoformat(str(cells["time"]))
        return cls(cells, time, lines, str(error) if error else None)


@pages.form("/new/datasets/traces")
async def new_dataset(visit: Visit) -> web.Response:
    async def create(form: Form) -> web.Response:
        spec = form.spec(DatasetSpec)
        spec.days = spec.days or DEFAULT_DAYS
        made = await datasets.entries.create(visit.call, spec)
        return visit.go("datasets", made.name, "traces", done="saved")

    await datasets.entries.create.admit(visit.call)
    return await visit.edit("datasets/receive.html", Form(), create, section="datasets")


@pages.page("/datasets/{name}/traces")
async def dialogues(visit: Visit) -> web.Response:
    entry = await datasets.entries.get(visit.call, visit.path["name"])
    if not entry.days:
        return visit.go("datasets", entry.name, "rows")
    query, absence = visit.query(_Query, limit=_PER_PAGE), None
    if query.id is None:
        page = await _newest(visit, entry, query)
    else:
        try:
            trace = await traces.get_trace(visit.call, entry.name, query.id)
            page, absence = Page(items=[trace.row] if trace.row else []), trace.problem
        except NotFoundError as error:
            page, absence = Page(items=[]), error.detail
    problems = [each.message for each in entry.traces.problems] if entry.traces else []
    return visit.render(
        "datasets/traces.html",
        section="datasets",
        entry=entry,
        page=page,
        traces=[_Shown.of(cells, problems) for cells in page.items],
        absence=absence,
        endpoint=public_url(visit.request) + visit.api("datasets", entry.name, "otlp"),
    )


@pages.action("/datasets/{name}/traces/{id}/delete")
async def delete_trace(visit: Visit) -> web.Response:
    id = parse(_Query, {"id": visit.path["id"]}).id
    assert id
    erasure = await traces.delete_trace(visit.call, visit.path["name"], id)
    entry = await datasets.entries.get(visit.call, visit.path["name"])
    return visit.render("datasets/erased.html", section="datasets", entry=entry, erasure=erasure)


async def _newest(visit: Visit, entry: Dataset, paging: Paging) -> Page[Cells]:
    """The cursor counts from the oldest row, so new rows do not shift the pages."""
    end = min(paging.offset(), entry.rows) if paging.cursor else entry.rows
    start = max(0, end - paging.limit)
    rows: list[Cells] = []
    while left := list(range(start + len(rows), end)):
        query = datasets.RowsQuery(version=entry.version, number=left)
        found = await datasets.list_rows(visit.call, entry.name, query)
        rows += [row.cells for row in found.items]
    return Page(items=rows[::-1], next=str(start) if start else None)
