"""Registered rubrics, and the preview of a judge's prompt."""

from contextlib import suppress

from evalbus_gateway.api.datasets import visible_files
from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.problems import blaming
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.api import RubricPreviewSpec
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.catalogue import DeleteEntry, GetRubric, ListRubrics, SaveRubric
from evalbus_shared.contracts.chat import ChatMessage
from evalbus_shared.contracts.judging import PreviewJudgePrompt
from evalbus_shared.contracts.outputs import CAPTURED
from evalbus_shared.contracts.previews import PreviewSample
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.errors import NotFoundError
from evalbus_shared.specs.base import Name
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.text.grading import variables_in

routes = Routes("Rubrics")


@routes.post("/rubrics", "developer", status=201)
async def create_rubric(call: Call, body: RubricSpec) -> RubricSpec:
    """Register a rubric."""
    return await call.ask(SaveRubric(workspace=call.workspace, spec=body))


@routes.get("/rubrics", "viewer")
async def list_rubrics(call: Call, query: Paging) -> Page[RubricSpec]:
    """List the rubrics, by name."""
    return await call.ask(ListRubrics(workspace=call.workspace, **query.model_dump()))


@routes.get("/rubrics/{name}", "viewer", revised=RubricSpec)
async def get_rubric(call: Call, name: Name) -> RubricSpec:
    """Get a rubric."""
    return await call.ask(GetRubric(workspace=call.workspace, name=name))


@routes.put("/rubrics/{name}", "developer", revised=RubricSpec)
async def update_rubric(call: Call, name: Name, body: RubricSpec) -> RubricSpec:
    """Change a rubric."""
    check_same_name(name, body.name)
    return await call.ask(
        SaveRubric(workspace=call.workspace, spec=body, replace=True, revision=call.revision)
    )


@routes.delete("/rubrics/{name}", "developer")
async def delete_rubric(call: Call, name: Name) -> None:
    """Delete a rubric that nothing depends on."""
    await call.ask(DeleteEntry(workspace=call.workspace, kind="rubric", name=name))


@routes.post("/rubrics/preview", "viewer", changes=False)
async def preview_rubric(call: Call, body: RubricPreviewSpec) -> Page[ChatMessage]:
    """Show the exact messages that the judge would get."""
    rubric = await _wording(call, body.rubric) if body.rubric else RubricSpec()
    preview = PreviewJudgePrompt(
        rubric=rubric,
        sample=await _sample(call, body, rubric),
        answer=body.answer,
        other_answer=body.other_answer,
        mode=body.mode,
        language=body.language,
        grading=body.alone(),
    )
    return Page(items=await call.ask(preview))


async def _wording(call: Call, choice: str | RubricSpec) -> RubricSpec:
    """A name that is not registered is left to the judge, who knows the presets."""
    rubric = RubricSpec(name=choice) if isinstance(choice, str) else choice
    if rubric == RubricSpec(name=rubric.name):
        with suppress(NotFoundError):
            return await get_rubric(call, rubric.name)
    return rubric


async def _sample(call: Call, body: RubricPreviewSpec, rubric: RubricSpec) -> Sample:
    if body.dataset is not None:
        with blaming("dataset"):
            files = await visible_files(call, body.dataset, body.version)
        return await call.ask(PreviewSample(files=files, row=body.row, fields=body.fields))
    sample = Sample(position=0, id="example", input="[question]", reference="[reference]")
    columns = [*rubric.context, *body.context, *sorted(variables_in(body) - {"row", CAPTURED})]
    sample.row = {column: f"[{column}]" for column in columns}
    return sample
