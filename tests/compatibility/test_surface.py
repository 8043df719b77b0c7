"""A program written against release 1 keeps working: its surface may only grow."""

from copy import deepcopy

import pytest

from tests.compatibility.releases import PRESENT
from tests.compatibility.surface import Surface

pytestmark = pytest.mark.xdist_group("surface")


@pytest.fixture(scope="module")
def printed(release_1):
    return release_1.ask("print_surface.py")


def test_the_present_only_adds_to_release_1(printed):
    present = Surface.of(PRESENT.ask("print_surface.py"))
    assert Surface.of(printed).breaks_in(present) == []


def schema(surface, name):
    return surface["openapi"]["components"]["schemas"][name]


def event_types(surface):
    return surface["asyncapi"]["components"]["schemas"]["Event"]["properties"]["type"]["enum"]


def add_a_protocol_without_a_format(surface):
    for message in surface["messages"].values():
        if endpoint := message["reply"].get("$defs", {}).get("Endpoint"):
            endpoint["properties"]["protocol"]["enum"].append("new")


BREAKS = {
    "GET /v1/me: no longer": lambda s: s["openapi"]["paths"].pop("/v1/me"),
    "body.seed: no longer": lambda s: schema(s, "EvalSpec")["properties"].pop("seed"),
    "body (EvalSpec): now requires seed": lambda s: schema(s, "EvalSpec")["required"].append(
        "seed"
    ),
    ".verdict: no longer": lambda s: schema(s, "Report")["properties"].pop("verdict"),
    "event.type: now may be 'run.new'": lambda s: event_types(s).append("run.new"),
    "protocol: now may be 'new'": add_a_protocol_without_a_format,
    "evalbus.ask.ClaimStep: no longer": lambda s: s["subjects"].remove("evalbus.ask.ClaimStep"),
    "ClaimStep.worker: no longer": lambda s: s["messages"]["ClaimStep"]["request"][
        "properties"
    ].pop("worker"),
    "client.runs.compare: no longer": lambda s: s["sdk"]["client.runs.compare"].reverse(),
    "evalbus run: no longer takes --dry-run": lambda s: s["commands"]["evalbus run"].pop(),
    "settings.port: no longer": lambda s: s["settings"]["properties"].pop("port"),
}


@pytest.mark.parametrize("complaint", BREAKS)
def test_each_kind_of_break_is_seen(printed, complaint):
    broken = deepcopy(printed)
    BREAKS[complaint](broken)
    assert complaint in "\n".join(Surface.of(printed).breaks_in(Surface.of(broken)))
