"""Which rows a monitor's window has, and what it says of those that it cannot score."""

from datetime import timedelta

import pytest

from evalbus_registry.traces import pages
from evalbus_shared.domain.base import now
from evalbus_shared.domain.monitors import Window
from evalbus_shared.views.monitors import windows_table
from tests.integration.monitors.traffic import HOUR, go_on, monitor_from, until_window, watch
from tests.support.api import problem_of
from tests.support.console import Visitor, elements
from tests.support.sending import chat, said, send, settled, span, trace_id

ON_TRACES = {"dataset": "live", "metrics": [{"name": "not_contains", "values": ["Sorry"]}]}


@pytest.fixture
def setting_overrides():
    return {"lease_seconds": 1.5}


def call(number, start, seconds=1, answer="Fine", id=1):
    asked = [{"role": "user", "parts": [said(f"question {number}")]}]
    parent = 0 if id == 1 else 1
    return span(number, id, parent, start.timestamp(), seconds, chat(asked, said(answer)))


async def arrive(api, *spans):
    await send(api, spans)
    await settled(api)


async def ids_in(api, run):
    return sorted(sample["id"] for sample in await api.every_item(f"runs/{run}/samples"))


async def page_of_windows(api):
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        return (await visitor.get("monitors/quality/windows")).text


async def test_a_slow_trace_is_scored_once_and_a_late_one_is_counted(api, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_BYTES", 1)  # So each row has its own page's bounds.
    start = now() - 3.2 * HOUR
    first = start + HOUR / 2
    await arrive(api, call(1, first), call(2, first))
    await api.ok("POST", "monitors", monitor_from(start, delay="2h", **ON_TRACES))
    await until_window(api, 1)

    slow, late = call(3, first, 3600, "Sorry"), call(4, first)
    await arrive(api, slow, late, call(2, first + HOUR, id=2), call(5, first + 2 * HOUR))
    windows = await go_on(api, 3)

    scored = [await ids_in(api, window["run"]) for window in windows]
    assert scored == [[trace_id(1), trace_id(2)], [trace_id(3)], [trace_id(5)]]
    assert [window["late"] for window in windows] == [0, 1, 0]
    assert "1 trace came too late" in await page_of_windows(api)

    task = {"name": "t", "since": start.isoformat(), "until": (start + HOUR).isoformat()}
    spec = {"models": [{"name": "m", "protocol": "offline"}], "tasks": [task | ON_TRACES]}
    assert (await api.ok("POST", "runs/dry-run", spec))["tasks"][0]["samples"] == 4


@pytest.mark.parametrize(
    ("where", "reason"),
    [
        ({"$.attributes.chanel": "web"}, "Rows came, but none has anything at $.attributes.chanel"),
        ({"answer": "maybe"}, "Rows came, but none is left after where."),
    ],
)
async def test_rows_that_do_not_fit_are_not_called_stopped_traffic(api, where, reason):
    came, quiet = await watch(api, 0, None, where=where)

    assert came["alerted"][0]["reason"].startswith(reason)
    assert quiet["reason"] == "The window has no rows."


async def test_an_empty_window_tells_of_a_clock_that_is_ahead_or_behind(api):
    start = now() - 2.2 * HOUR
    await arrive(api, call(1, now() + 8 * HOUR))
    await api.ok("POST", "monitors", monitor_from(start, delay="1h", **ON_TRACES))
    await until_window(api, 1)
    await arrive(api, call(2, now() - 8 * HOUR))
    ahead, behind = await go_on(api, 2)

    assert "times in the future" in ahead["alerted"][0]["reason"]
    assert (behind["late"], "after their windows had closed" in behind["reason"]) == (1, True)
    assert "Traffic has stopped" not in await page_of_windows(api)


async def test_a_monitor_that_cannot_score_the_rows_is_refused_or_says_why(api):
    start = now() - 1.2 * HOUR
    await api.ok("POST", "datasets", {"name": "live"})
    early = monitor_from(start, dataset="live", paused=True)
    await api.ok("POST", "monitors", early)
    await arrive(api, call(1, start + HOUR / 2))

    for place, cause, keys in [
        ("field", "no row has an answer at 'anser'", {"field": "anser"}),
        ("transcript", "no row has an answer at 'mesages'", {"transcript": "mesages"}),
        ("fields.input", "'qestion'", {"fields": {"input": "qestion"}}),
        ("fields.reference", "needs a reference", {"metrics": ["accuracy", "f1"]}),
    ]:
        spec = early | ON_TRACES | keys
        created = await api.post("monitors", json=spec | {"name": "other"})
        for refusal in (created, await api.put("monitors/quality", json=spec)):
            assert problem_of(refusal) == (422, place), refusal.text
            assert cause in refusal.text and "`answers`" not in refusal.text

    [failed] = await go_on(api, 1, paused=False)
    assert failed["reason"].startswith("the scoring needs a reference")


def test_short_windows_are_told_apart_by_their_seconds():
    since = now().replace(second=35)
    window = Window(number=1, since=since, until=since + timedelta(seconds=5), outcome="empty")

    assert windows_table([window]).rows[0][0].text.endswith(":35 UTC")


async def test_a_monitors_form_shows_what_its_rows_lack_where_it_can_be_mended(api, endpoint):
    row = {"time": now().isoformat(), "input": "q", "reference": "a", "answer": "a"}
    await api.upload(rows=[row])
    await api.ok("POST", "models", endpoint.model("j"))
    form = {"name": "m", "dataset": "sums", "metrics[0].name": "accuracy"}
    rubric = {"judges[0].model": "j", "judges[0].rubric.criteria[0].name": "tone"}
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        for place, typed in [
            ("fields.input", {"fields.input": "qestion"}),
            ("transcript", {"transcript": "answer"}),
            ("dataset", {"metrics[1].name": "code"}),
            ("metrics[1].name", {"metrics[1].name": "retrieval", "metrics[1].retrieved": "docs"}),
            ("judges[0]", rubric | {"judges[0].rubric.context:lines": "docs"}),
        ]:
            page = await visitor.send_form("new/monitors", form | typed)

            tags = elements(page)
            faulty = [n for n, tag in enumerate(tags) if "faulty" in tag.get("class", "")]
            in_the_row = [tag for tag in tags[faulty[0] :] if "name" in tag][:1] if faulty else []
            [blamed] = in_the_row + [tag for tag in tags if "aria-invalid" in tag]
            assert blamed["name"].startswith(place), typed
