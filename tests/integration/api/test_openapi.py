"""The generated document, its page, and Schemathesis against the gateway that serves them.

EVALBUS_TEST_FUZZ_EXAMPLES makes the search longer.
"""

import asyncio
import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from evalbus_gateway.streaming import EVENT_STREAM
from evalbus_gateway.table import ROUTES
from tests.support.api import PASSWORD, bearer, offline_spec

EXAMPLES = int(os.environ.get("EVALBUS_TEST_FUZZ_EXAMPLES", 4))
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture
def setting_overrides(tmp_path, endpoint, monkeypatch):
    """Whatever is generated, the platform reaches only this test's endpoint and folder."""
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{endpoint.port}")
    return {
        "allow_addresses": f"127.0.0.1:{endpoint.port}",
        "preset_source": str(tmp_path / "no-presets"),
        "preset_cache": tmp_path / "cache",
    }


async def test_the_document_is_valid_and_has_every_route_once(api):
    document = await api.ok("GET", api.root("/openapi.json"), headers={"Authorization": ""})
    schemathesis.openapi.from_dict(document).validate()
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert sorted(each["operationId"] for each in operations) == sorted({r.name for r in ROUTES})
    assert len(operations) == len(ROUTES)
    assert all(each["summary"] for each in operations)


async def test_the_page_shows_every_route_and_loads_nothing(api):
    page = (await api.get(api.root("/docs"))).text
    anchors = set(re.findall(r'id="([^"]+)"', page))
    links = set(re.findall(r'(?:href|src)="([^"]+)"', page))
    assert anchors >= {route.name for route in ROUTES}
    documents = links - {f"#{anchor}" for anchor in anchors}
    assert documents == {"openapi.json", "asyncapi.json"}
    for name in documents:
        await api.ok("GET", api.root(f"/{name}"))


async def test_schemathesis_finds_no_server_error_and_no_reply_outside_the_schema(api, endpoint):
    real_names = await furnish(api, endpoint)
    schema = schemathesis.openapi.from_dict(await api.ok("GET", api.root("/openapi.json")))
    finite = [route for route in ROUTES if EVENT_STREAM not in route.media_types]
    for route in sorted(finite, key=lambda route: route.method == "DELETE"):
        operation = schema[route.path][route.method]
        await asyncio.to_thread(fuzz, operation, api.platform, real_names, endpoint.url())


async def furnish(api, endpoint):
    """One thing of each kind, so that replies other than 404 are checked too."""
    await api.upload()
    things = {
        "models": endpoint.model(),
        "prompts": {"user": "{{ input }}"},
        "rubrics": {"criteria": [{"name": "good"}]},
        "adapters": {"source": "def adapt_row(row):\n    return row"},
        "webhooks": {"url": endpoint.url(), "types": ["run.paused"]},
        "members": {"role": "reviewer", "password": PASSWORD},
        "benchmarks": {"tasks": offline_spec()["tasks"]},
    }
    for kind, body in things.items():
        await api.ok("POST", kind, body | {"name": "sums"})
    await api.ok("POST", "benchmarks/sums/publish")
    run = await api.run(offline_spec(tasks=[], benchmark="sums", output="out"))
    path = f"out/{run}/report.json"
    return {"name": "sums", "file": "rows.jsonl", "id": run, "other": run, "path": path}


def fuzz(operation, platform, real_names, url):
    @seed(0)
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        case=strategies.one_of(operation.as_strategy(mode) for mode in GenerationMode),
        invents_names=strategies.booleans(),
    )
    def check(case, invents_names):
        known = {"workspace": "default", **({} if invents_names else real_names)}
        for name in known.keys() & (case.path_parameters or {}).keys():
            case.path_parameters[name] = known[name]
        aim_at(url, case.body)
        case.call_and_validate(platform.url, headers=bearer(platform.admin_token), checks=CHECKS)

    check()


def aim_at(url, body):
    """No invented host is even looked up."""
    if isinstance(body, dict) and body.get("url") is not None:
        body["url"] = url
    if isinstance(body, dict | list):
        for inner in body.values() if isinstance(body, dict) else body:
            aim_at(url, inner)
