"""No secret is in any reply, log, event or stored byte, even when an endpoint echoes it."""

from structlog.testing import capture_logs

from evalbus_gateway.streaming import EVENT_STREAM
from evalbus_gateway.table import ROUTES
from evalbus_shared.domain.events import ListEvents
from evalbus_shared.platform.runtime.rpc import ask
from tests.support.api import PASSWORD, offline_spec, stored_bytes
from tests.support.fake_protocols import Fail

API_KEY, HEADER, QUERY = "sk-key-4f9a61c0", "header-7be2d5a1", "query-c83e07f9"


def readable_paths(run):
    """Every GET route, for the things that the test makes, which are all named `sums`."""
    names = {"workspace": "default", "name": "sums", "file": "rows.jsonl", "id": run, "other": run}
    for route in ROUTES:
        if route.method == "GET" and EVENT_STREAM not in route.media_types:
            for form in ("html", "md", "xml", "jsonl", "csv"):
                yield route.path.format_map(
                    Named(names, format=form, path=f"out/{run}/report.json")
                )


class Named(dict):
    def __missing__(self, key):
        return "1"


async def use_secrets_everywhere(api, endpoint):
    """Gives the secrets that were shown once, and every other reply."""
    endpoint.script = lambda call: Fail(
        401, f"bad key: {API_KEY}, {HEADER}, {call.request.path_qs}"
    )
    url = f"{endpoint.url()}?key={QUERY}"
    model = endpoint.model("sums", url=url, api_key=API_KEY, headers={"X-Auth-Token": HEADER})
    judged = {"name": "t", "dataset": "sums", "judge": {"model": model}}
    await api.upload()
    posts = [
        ("models", model),
        ("models", model | {"limits": API_KEY}),
        ("models", model | {"name": "bad", "url": f"htp://{API_KEY}@/?key={QUERY}"}),
        ("models/sums/test", None),
        ("members", {"name": "sums", "role": "viewer", "password": PASSWORD}),
        ("benchmarks", {"name": "sums", "tasks": [judged]}),
        ("benchmarks/sums/publish", None),
        ("runs/dry-run", offline_spec(models=[model])),
    ]
    replies = [
        await api.post(path, json=body, headers={"Idempotency-Key": str(number)})
        for number, (path, body) in enumerate(posts)
    ]
    assert [reply.status_code for reply in replies] == [201, 422, 422, 200, 201, 201, 200, 200]
    hook = {"name": "sums", "url": url, "types": ["run.cancelled"]}
    shown_once = [
        await api.token("ci", "viewer"),
        (await api.ok("POST", "webhooks", hook))["secret"],
    ]
    run = await api.run(offline_spec(models=[model], output="out"), until="failed")
    replies += [await api.get(api.root(path)) for path in {*readable_paths(run), "/metrics"}]
    return shown_once, [reply.text for reply in replies]


async def test_no_secret_gets_out(api, endpoint, caplog):
    with capture_logs() as logs:
        shown_once, replies = await use_secrets_everywhere(api, endpoint)
    events = await ask(api.platform.backends.bus, ListEvents(workspace="default", after="0"))
    assert endpoint.calls[0].headers["X-Auth-Token"] == HEADER
    assert events.events

    told = "\n".join([*replies, str(logs), caplog.text, events.model_dump_json()])
    stored = stored_bytes(api.platform)
    for secret in (API_KEY, HEADER, QUERY, PASSWORD, *shown_once):
        assert secret not in told
        assert secret.encode() not in stored
    assert api.platform.admin_token not in told


async def test_a_stored_key_never_follows_a_model_to_another_url(api, endpoint):
    masked = await api.ok("POST", "models", endpoint.model("m", api_key=API_KEY))
    assert masked["api_key"] == "***"
    moved = await api.put("models/m", json=masked | {"url": endpoint.url() + "/elsewhere"})
    assert (moved.status_code, moved.json()["field"]) == (422, "api_key")

    await api.ok("PUT", "models/m", masked | {"description": "changed"})
    assert (await api.ok("POST", "models/m/test"))["ok"]
    assert endpoint.calls[0].headers["Authorization"] == f"Bearer {API_KEY}"


async def test_a_token_on_a_malformed_header_line_is_not_logged(api, caplog):
    async with api.raw_request("GET /v1/me", f"X-Token: {API_KEY}\x00") as (reader, _):
        assert b" 400 " in await reader.readline()
    assert API_KEY not in caplog.text
