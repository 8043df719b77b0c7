"""What depends on a thing, gathered from every service that knows."""

from evalbus_gateway.call import Call
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.dependants import (
    Dependant,
    DependantsRequest,
    ListDependants,
    NeededKind,
)
from evalbus_shared.contracts.review import ListOwedReviews
from evalbus_shared.specs.base import Name

routes = Routes("Dependants")

# For the kinds of which the registry is not the only one to know.
_QUESTIONS: dict[NeededKind, list[type[DependantsRequest]]] = {
    "member": [ListDependants, ListOwedReviews]
}


@routes.get("/dependants/{kind}/{name}", "developer")
async def list_dependants(call: Call, kind: NeededKind, name: Name) -> Page[Dependant]:
    """List what would suffer if a thing were deleted. Of many alike, only the first 20."""
    found: list[Dependant] = []
    for question in _QUESTIONS.get(kind, [ListDependants]):
        found += await call.ask(question(kind=kind, name=name))
    return Page(items=found)
