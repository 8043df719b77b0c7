"""Human review of a run: the reviewers' cases, and the second review.

Marks are saved as they are typed, so the audit trail has only their submission.
"""

from typing import Annotated

from pydantic import Field

from evalbus_gateway import blinding
from evalbus_gateway.api.shapes import Paging, RunId
from evalbus_gateway.call import Call, Download
from evalbus_gateway.images import ImageName, as_image
from evalbus_gateway.routes import Routes
from evalbus_shared.domain.access import Change
from evalbus_shared.domain.base import Page
from evalbus_shared.domain.errors import NotFoundError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.review import (
    Case,
    GetCase,
    GetReview,
    GetSecondCase,
    ListCases,
    ListOpenReviews,
    ListSecondCases,
    MarkCase,
    OverruleCase,
    ReplaceReviewer,
    Review,
    SecondCase,
    SubmitReview,
    SubmitSecondReview,
)
from evalbus_shared.domain.runs import Run
from evalbus_shared.domain.specs.review import MarksSpec, ReplacementSpec, RulingSpec
from evalbus_shared.domain.text.images import MEDIA_TYPES
from evalbus_shared.platform.store.images import image_key
from evalbus_shared.platform.store.storage import run_prefix

CaseId = Annotated[int, Field(ge=1, le=10**12, description="The case's `id`.")]

routes = Routes("Human review")


@routes.get("/reviews", "viewer")
async def list_open_reviews(call: Call, query: Paging) -> Page[Run]:
    """List the runs that await review or have cases sent back, newest first."""
    page = await call.ask(ListOpenReviews(**query.model_dump()))
    await blinding.veil(call, page.items)
    return page


@routes.get("/runs/{id}/review", "viewer")
async def get_review(call: Call, id: RunId) -> Review:
    """Get each reviewer's progress."""
    return await call.ask(GetReview(run=id))


@routes.get("/runs/{id}/review/cases", "reviewer")
async def list_cases(call: Call, id: RunId, query: Paging) -> Page[Case]:
    """List your cases, with your marks so far."""
    return await call.ask(ListCases(run=id, **query.model_dump()))


@routes.get("/runs/{id}/review/cases/{case}", "reviewer")
async def get_case(call: Call, id: RunId, case: CaseId) -> Case:
    """Get one of your cases."""
    return await call.ask(GetCase(run=id, case=case))


@routes.put("/runs/{id}/review/cases/{case}", "reviewer", changes=False, revised=MarksSpec)
async def mark_case(call: Call, id: RunId, case: CaseId, body: MarksSpec) -> Case:
    """Save your scores, notes, highlights and marks on a case, in place of the earlier ones."""
    return await call.ask(MarkCase(run=id, case=case, marks=body, revision=call.revision))


@routes.get("/runs/{id}/review/images/{image}", "reviewer", *MEDIA_TYPES)
async def get_case_image(call: Call, id: RunId, image: ImageName) -> Download:
    """Get an image that a case names."""
    try:
        data = await call.backends.blobs.get(image_key(run_prefix(call.workspace, id), image))
    except NotFoundError:
        data = b""
    return as_image(data, NotFoundError(say("review.no_such_image")))


@routes.post("/runs/{id}/review/submit", "reviewer")
async def submit_review(call: Call, id: RunId) -> Review:
    """Submit all your cases for good. The report is made once every reviewer has done so."""
    return await call.ask(SubmitReview(run=id))


def _handover(spec: ReplacementSpec) -> list[Change]:
    afresh = [Change(key="afresh")] if spec.afresh else []
    return [Change(key="reviewer", before=spec.old, after=spec.new), *afresh]


@routes.post("/runs/{id}/review/replace", "admin", audited=_handover)
async def replace_reviewer(call: Call, id: RunId, body: ReplacementSpec) -> Review:
    """Give the cases of a reviewer who has not submitted to another. Finished ones are kept."""
    return await call.ask(ReplaceReviewer(run=id, spec=body))


@routes.get("/runs/{id}/review/second/cases", "developer")
async def list_second_cases(call: Call, id: RunId, query: Paging) -> Page[SecondCase]:
    """List every reviewer's scores, doubtful and disputed cases first."""
    await blinding.check_run(call, id)
    return await call.ask(ListSecondCases(run=id, **query.model_dump()))


@routes.get("/runs/{id}/review/second/cases/{case}", "developer")
async def get_second_case(call: Call, id: RunId, case: CaseId) -> SecondCase:
    """Get every reviewer's scores on one case."""
    await blinding.check_run(call, id)
    return await call.ask(GetSecondCase(run=id, case=case))


@routes.put("/runs/{id}/review/second/cases/{case}", "developer", changes=False, revised=RulingSpec)
async def overrule_case(call: Call, id: RunId, case: CaseId, body: RulingSpec) -> SecondCase:
    """Overrule a case's reviewers, or send it back to them. It is a draft until it is submitted."""
    await blinding.check_run(call, id)
    return await call.ask(OverruleCase(run=id, case=case, ruling=body, revision=call.revision))


@routes.post("/runs/{id}/review/second/submit", "developer")
async def submit_second_review(call: Call, id: RunId) -> Review:
    """Submit the second review. The report is revised once no case is left sent back."""
    return await call.ask(SubmitSecondReview(run=id))
