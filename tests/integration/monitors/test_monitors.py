"""Monitors score each window once, and tell change from noise."""

import asyncio
import json
import re
from datetime import timedelta
from itertools import islice, pairwise

import pytest
from typer.testing import CliRunner

from evalbus.commands.app import app
from evalbus.launcher import launched
from evalbus_registry import service as registry
from evalbus_registry.monitors import schedule
from evalbus_registry.monitors import windows as stored_windows
from evalbus_shared.domain.base import now
from tests.integration.monitors.traffic import (
    ACCURACY,
    HOUR,
    go_on,
    hours,
    monitor_from,
    told,
    until_window,
    watch,
)
from tests.support.api import Api, bearer, problem_of, stored_bytes
from tests.support.console import Visitor, elements
from tests.support.evals import client_for
from tests.support.sending import conversation, send
from tests.support.workers import marked, serving


@pytest.fixture
def setting_overrides():
    return {"public_url": "https://evals.example", "lease_seconds": 1.5}


async def events_of(platform, count):
    def read():
        with client_for(platform) as client:
            events = (each for each in client.events(after="0") if each.type.startswith("monitor."))
            return list(islice(events, count))

    return await asyncio.to_thread(read)


async def test_two_registries_score_each_window_once_and_an_incident_alerts_once(platform):
    async with Api(platform) as api, registry.running(platform.backends):
        windows = await watch(api, 4, 3, 30, 28, 3, 3)
        runs = await api.every_item("runs")
        alerted, recovered = await events_of(platform, 2)

        assert told(windows) == [(3, "alerted", ACCURACY), (6, "recovered", ACCURACY)]
        assert [w["readings"][0]["value"] for w in windows] == [0.9, 0.925, 0.25, 0.3, 0.925, 0.925]
        assert all(a["until"] == b["since"] for a, b in pairwise(windows))
        assert [run["id"] for run in runs[::-1]] == [window["run"] for window in windows]
        assert {(run["labels"]["monitor"], run["status"]) for run in runs} == {
            ("quality", "completed")
        }
        assert (alerted.type, recovered.type) == ("monitor.alerted", "monitor.recovered")
        assert (alerted.subject, alerted.data.value) == ("quality", 0.25)
        assert alerted.data.level == recovered.data.level == pytest.approx(73 / 80)
        page = f"/console/w/default/runs/{windows[2]['run']}/samples?sort={ACCURACY}"
        assert alerted.data.worst_answers == f"https://evals.example{page}"

        assert not any(run["summary"]["worse"] for run in runs)
        assert await api.every_item("history") == []
        assert len(await api.every_item("history", label="monitor=quality")) == 6
        assert await api.every_item("runs", monitors="false") == []


async def test_no_traffic_and_no_scores_are_alerts_and_never_scores(api):
    windows = await watch(api, 4, None, None, (0, 30), 4)

    assert [w["outcome"] for w in windows] == ["scored", "empty", "empty", "failed", "scored"]
    assert [bool(w["readings"]) for w in windows] == [True, False, False, False, True]
    assert told(windows) == [
        (2, "alerted", "no_traffic"),
        (4, "alerted", "no_scores"),
        (4, "recovered", "no_traffic"),
        (5, "recovered", "no_scores"),
    ]
    assert len(await api.every_item("runs")) == 3


async def test_errors_are_no_wrong_answers_and_hide_no_decline(api):
    windows = await watch(api, 0, 0, None, (0, 18), silence="1h")

    assert told(windows) == [(4, "alerted", "errors")]
    assert [(r["value"], r["n"]) for r in windows[3]["readings"]] == [(1, 22), (18 / 40, 40)]
    assert windows[3]["alerted"][0]["worst_answers"].endswith("samples?only=failed")


@pytest.mark.parametrize("setting_overrides", [{"max_unfinished_runs": 1}])
async def test_a_judge_keeps_its_key_secret_and_a_spent_budget_stops_scoring(api, endpoint):
    endpoint.script = lambda call: '{"score": 4}'
    judge = {"model": endpoint.model("big", api_key="sk-planted-key"), "rubric": "helpfulness"}
    keys = {"metrics": [], "judge": judge, "sample": 5, "budget": {"calls": 3}}
    await watch(api, 0, 0, 0, held=1, **keys)
    windows = await go_on(api, 3, budget=None)
    shown = await api.ok("GET", "monitors/quality")

    assert told(windows) == [(1, "alerted", "no_scores"), (3, "recovered", "no_scores")]
    assert [(w["outcome"], "budget" in w["reason"]) for w in windows[:2]] == [("failed", True)] * 2
    statuses = [run["status"] for run in await api.every_item("runs")]
    assert statuses == ["completed", "cancelled", "cancelled"]
    assert (shown["judge"]["model"]["api_key"], shown["state"]) == ("***", "ok")
    assert shown["status"]["levels"] == {"judge.score": 4, "errors": 0}
    assert {call.headers["Authorization"] for call in endpoint.calls} == {"Bearer sk-planted-key"}
    assert len(endpoint.calls) == 3 + 3 + 5
    assert b"sk-planted-key" not in stored_bytes(api.platform)


async def test_an_accepted_level_ends_the_alert_and_is_learned_anew(api, monkeypatch):
    await watch(api, 2, 30, 30, 31, held=2)
    monkeypatch.setenv("EVALBUS_URL", api.platform.url)
    monkeypatch.setenv("EVALBUS_TOKEN", api.platform.admin_token)

    async def command(*words):
        return (await asyncio.to_thread(CliRunner().invoke, app, ["monitors", *words])).stdout

    assert "alerting" in await command("list")
    [run] = [
        w["run"] for w in json.loads(await command("windows", "quality", "--json")) if w["alerted"]
    ]
    assert f"({run}) {ACCURACY} has got worse. It is 25.0%" in await command("windows", "quality")
    assert json.loads(await command("accept", "quality", "--json"))["status"]["alerts"] == []
    windows = await go_on(api, 4)

    assert [w["readings"][0]["level"] for w in windows] == [None, 0.95, None, 0.25]
    assert told(windows) == [(2, "alerted", ACCURACY)]
    assert "accepted" in (await events_of(api.platform, 2))[1].data.reason


@pytest.mark.parametrize(
    "change",
    [{"metrics": [{"name": "accuracy", "extract": "no"}]}, {"where": {"answer": "no"}}],
    ids=["scoring", "rows"],
)
async def test_other_scoring_or_other_rows_start_a_new_level(api, change):
    await watch(api, 2, 30, 30, held=1)
    windows = await go_on(api, 3, **change)

    assert told(windows) == [(2, "alerted", ACCURACY), (3, "recovered", ACCURACY)]
    assert (windows[2]["readings"][0]["value"], windows[2]["readings"][0]["level"]) == (0, None)


async def test_a_function_is_watched_at_its_worse_end_and_missed_when_it_is_gone(api, monkeypatch):
    leaks = marked(lambda row, answer: {"leaks": answer == "no"}, "pii")
    metrics = [{"function": "pii", "better": "lower"}]
    async with serving(api.platform, leaks):
        await watch(api, 0, 25, 25, held=1, metrics=metrics, sample=30)
    monkeypatch.setattr(schedule, "WORKER_PATIENCE", timedelta(0))
    windows = await go_on(api, 3)

    assert told(windows) == [(2, "alerted", "pii.leaks"), (3, "alerted", "no_scores")]
    assert windows[1]["alerted"][0]["worst_answers"].endswith("sort=-pii.leaks")
    assert "worker" in windows[2]["reason"]


async def test_a_service_that_stays_away_is_an_alert(real_settings, monkeypatch):
    async with launched(real_settings) as platform, Api(platform) as api:
        await watch(api, 1, 2, held=1)
    monkeypatch.setattr(schedule, "PATIENCE", timedelta(0))
    monkeypatch.setattr(schedule, "now", lambda: now() + HOUR)
    async with launched(real_settings, ["registry", "reporter", "gateway"]) as platform:
        [alerted] = await events_of(platform, 1)

    assert (alerted.data.kind, "is not running" in alerted.data.reason) == ("no_scores", True)


async def test_a_window_of_traces_waits_until_they_are_rows(api):
    await api.ok("POST", "datasets", {"name": "live"})
    start = now() - timedelta(seconds=1)
    keys = {"dataset": "live", "every": "1s", "transcript": "messages"}
    keys |= {"where": {"input_tokens": 200}, "metrics": [{"name": "contains", "values": ["r 1"]}]}
    await api.ok("POST", "monitors", monitor_from(start, paused=True, **keys))
    for number in (1, 2):
        await send(api, conversation(number, start=start.timestamp() + 0.1))

    scored, *_ = await go_on(api, 1, paused=False)

    assert (scored["samples"], scored["readings"][0]["value"]) == (2, 0.5)


async def test_a_blind_review_hides_the_figures(api):
    await watch(api, 2, 30)
    reviewer = bearer(await api.token("ann", "reviewer"))
    review = {"criteria": [{"name": "tone"}], "reviewers": ["ann"], "sample": 1}
    task = {"name": "t", "dataset": "support", "review": review}
    await api.run(
        {"models": [{"name": "m", "protocol": "offline"}], "tasks": [task]}, "awaiting_review"
    )

    for path in ("monitors", "monitors/quality", "monitors/quality/windows"):
        assert "0.25" in (await api.get(path)).text
        hidden = await api.get(path, headers=reviewer)
        assert hidden.is_success and not re.search(r":0\.25|25\.0%|:0\.95", hidden.text)


async def test_after_an_outage_it_catches_up_within_a_bound(embedded_settings, monkeypatch):
    async with launched(embedded_settings) as platform, Api(platform) as api:
        await watch(api, 1, 2, 3, 4, 5, 6, held=5)
    monkeypatch.setattr(schedule, "MOST_BEHIND", 2)
    monkeypatch.setattr(schedule, "now", lambda: now() + 5 * HOUR)
    async with launched(embedded_settings) as platform, Api(platform) as api:
        windows = await until_window(api, 4)

    assert [w["outcome"] for w in windows] == ["scored", "skipped", "scored", "scored"]
    assert [w["readings"][0]["value"] for w in windows[2:]] == [35 / 40, 34 / 40]
    assert all(a["until"] == b["since"] for a, b in pairwise(windows))


async def test_old_runs_go_but_for_an_alerts_and_the_rest_go_with_the_monitor(api, monkeypatch):
    monkeypatch.setattr(stored_windows, "KEPT_RUNS", 1)
    await watch(api, 2, 30, 30, 30)
    windows = await api.every_item("monitors/quality/windows")
    runs = [run["id"] for run in await api.every_item("runs")]

    assert [w["run"] for w in windows] == [runs[0], None, runs[1], None]
    assert problem_of(await api.delete("datasets/support"))[0] == 409
    await api.ok("PUT", f"runs/{runs[1]}/keep")
    await api.ok("DELETE", "monitors/quality")
    assert [run["id"] for run in await api.every_item("runs")] == [runs[1]]
    assert await api.every_item("monitors") == []


async def test_mistakes_are_refused_at_the_monitors_own_keys(api, endpoint):
    start, rows = hours(0)
    await api.upload("support", rows)
    await api.upload("timeless")
    await api.ok("POST", "models", endpoint.model("big"))
    for place, keys in [
        ("dataset", {"dataset": "suport"}),
        ("dataset", {"dataset": "timeless"}),
        ("dataset", {"dataset": "support@1"}),
        ("every", {"every": "0s"}),
        ("every", {"every": "hourly"}),
        ("since", {"since": "30d"}),
        ("metrics", {"metrics": []}),
        ("metrics[0]", {"metrics": ["acuracy"]}),
        ("judge.model", {"judge": {"model": "bigg"}}),
        ("judge.mode", {"judge": {"model": "big", "mode": "compare"}}),
        ("budget.cost", {"judge": {"model": "big"}, "budget": {"cost": 2}}),
        ("field", {"field": "$.["}),
        ("figures[0]", {"figures": ["accuracy.nope"]}),
        ("figures[0]", {"judge": {"model": "big"}, "figures": ["judge.errors"]}),
    ]:
        refusal = await api.post("monitors", json=monitor_from(start, **keys))
        assert problem_of(refusal) == (422, place), keys

    await api.ok("POST", "monitors", monitor_from(start, judge={"model": "big"}, paused=True))
    assert "monitor 'quality'" in (await api.delete("models/big")).json()["detail"]


@pytest.mark.parametrize("setting_overrides", [{}])
async def test_the_console_saves_a_monitor_and_plots_its_alerts(api):
    start, rows = hours(2, 30, None)
    await api.upload("support", rows)
    typed = {"name": "quality", "dataset": "support", "every": "1h", "delay": "0s"}
    typed |= {"since": start.isoformat(), "metrics[0].name": "accuracy"}
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        assert (await visitor.send_form("new/monitors", typed)).status_code == 200
        [*_, fallen, _] = await until_window(api, 3)
        form, page = (
            await visitor.get("monitors/quality"),
            await visitor.get("monitors/quality/windows"),
        )
        listed = await visitor.get("runs")

    assert typed.keys() <= {each.get("name") for each in elements(form, "input", "select")}
    assert fallen["alerted"][0]["worst_answers"] in [a["href"] for a in elements(page, "a")]
    assert [each["fill"] for each in elements(page, "circle")] == ["var(--accent)", "var(--bad)"]
    assert "Traffic has stopped" in page.text
    assert fallen["run"] not in listed.text
