"""A run's results: its report and its samples."""

from pydantic import Field

from evalbus_gateway import blinding
from evalbus_gateway.api.shapes import Paging, RunId
from evalbus_gateway.call import Call, Download
from evalbus_gateway.images import ImageName, download_sample_image
from evalbus_gateway.routes import Routes
from evalbus_gateway.streaming import whole
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.previews import RequestPreview
from evalbus_shared.domain.report import Plot, Report
from evalbus_shared.domain.runs import GetReportKey, GetRunInputs
from evalbus_shared.domain.sample_lines import SampleFilter, SampleLine
from evalbus_shared.domain.specs.base import Name, Spec
from evalbus_shared.domain.specs.judging import Language
from evalbus_shared.domain.text.images import MEDIA_TYPES
from evalbus_shared.platform.store.storage import run_prefix
from evalbus_shared.views import exports
from evalbus_shared.views.files import ReportFormat, report_file, run_link
from evalbus_shared.views.reader import Results, SamplePage

with lazy_imports():
    from evalbus_gateway.sample_requests import RequestQuery, rendered_request
    from evalbus_shared.views.plots import task_plots

routes = Routes("Results")

_REPORT_TYPES = {"html": "text/html", "md": "text/markdown", "xml": "application/xml"}


class RevisionQuery(Spec):
    revision: int | None = Field(None, ge=1, le=10**9, description="By default, the latest.")


class ExportQuery(RevisionQuery):
    language: Language | None = Field(None, description="Of report.html; by default the data's.")


class ImageQuery(RevisionQuery):
    task: Name
    position: int = Field(ge=0, description="The sample's, from 0.")
    name: ImageName


class FilterQuery(RevisionQuery, SampleFilter):
    """`model` also says whose answer must be `wrong` or `failed`."""


class SamplesQuery(Paging, FilterQuery): ...


class SideBySideQuery(SamplesQuery):
    sort_model: Name | None = Field(
        None, description="Whose mean `sort` goes by. By default that of `model`, or of all."
    )


@routes.get("/runs/{id}/report", "viewer")
async def get_report(call: Call, id: RunId, query: RevisionQuery) -> Report:
    """Get a run's report. It is a conflict while the run has none."""
    return await (await results_of(call, id, query)).report()


@routes.get("/runs/{id}/report.{format}", "viewer", *_REPORT_TYPES.values())
async def export_report(
    call: Call, id: RunId, format: ReportFormat, query: ExportQuery
) -> Download:
    """Get the report as one HTML page, as Markdown, or as JUnit XML."""
    if query.language and format != "html":
        raise InvalidInputError(say("run_form.only_html_translates"), "language")
    results, link = await results_of(call, id, query), run_link(call.address, call.workspace, id)
    file = await report_file(results, format, language=query.language, link=link)
    return Download(_REPORT_TYPES[format], whole(file))


@routes.get("/runs/{id}/plots", "viewer")
async def get_plots(call: Call, id: RunId, query: RevisionQuery) -> Page[Plot]:
    """Get the report's plots, as SVG."""
    report = await get_report(call, id, query)
    return Page(items=[plot for task in report.tasks for plot in task_plots(report, task)])


@routes.get("/runs/{id}/samples", "viewer")
async def list_samples(call: Call, id: RunId, query: SamplesQuery) -> Page[SampleLine]:
    """List the scored answers, in dataset order."""
    return await (await results_of(call, id, query)).lines(query, query.cursor, query.limit)


@routes.get("/runs/{id}/samples/side-by-side", "viewer")
async def list_side_by_side(call: Call, id: RunId, query: SideBySideQuery) -> SamplePage:
    """List the samples, each with every model's answers."""
    results = await results_of(call, id, query)
    return await results.samples(query, query.cursor, query.limit, query.sort_model)


@routes.get("/runs/{id}/samples/request", "viewer")
async def get_sample_request(call: Call, id: RunId, query: RequestQuery) -> RequestPreview:
    """Get the request that a model was sent for one sample, without its headers."""
    await blinding.check_run(call, id)
    inputs = await call.ask(GetRunInputs(run=id))
    return await rendered_request(call.backends.blobs, inputs, query)


@routes.get("/runs/{id}/samples/image", "viewer", *MEDIA_TYPES)
async def get_sample_image(call: Call, id: RunId, query: ImageQuery) -> Download:
    """Get an image that a sample names."""
    finder = await (await results_of(call, id, query)).finder()
    sample = await finder.find(query.task, query.position)
    prefix = run_prefix(call.workspace, id)
    return await download_sample_image(call.backends.blobs, prefix, sample, query.name)


@routes.get("/runs/{id}/samples.{format}", "viewer", *exports.MEDIA_TYPES.values())
async def export_samples(
    call: Call, id: RunId, format: exports.ExportFormat, query: FilterQuery
) -> Download:
    """Download all the scored answers that fit the filter."""
    chunks = exports.export(await results_of(call, id, query), query, format)
    return Download(exports.MEDIA_TYPES[format], chunks, f"samples-{id}.{format}")


async def results_of(call: Call, run: str, query: RevisionQuery) -> Results:
    return await Results.open(call.backends.blobs, await report_key(call, run, query.revision))


async def report_key(call: Call, run: str, revision: int | None = None) -> str:
    """The one way to a run's results, so that none gets round a blind review."""
    await blinding.check_run(call, run)
    return await call.ask(GetReportKey(run=run, revision=revision))
