import random
import subprocess
import sys

import pytest

from tests.support.api import PASSWORD, bearer, offline_spec
from tests.support.console import Visitor, csrf_of, elements
from tests.support.evals import finish_eval
from tests.support.fake_protocols import Fail
from tests.support.reviewing import awaiting_review, review_of, revised
from tests.support.showcase import fill_workspace

MARKUP = "\"'><marquee onstart=alert(1)>"


@pytest.fixture
async def stranger(api):
    async with Visitor(api.platform) as visitor:
        yield visitor


@pytest.fixture
async def admin(api, stranger):
    await stranger.sign_in(api.platform.admin_token)
    return stranger


def control(page, name):
    return [tag for tag in elements(page, "input", "select", "textarea") if tag["name"] == name][-1]


def run_of(page):
    assert page.history, page.text
    return page.url.path.rpartition("/")[2]


async def test_every_link_leads_to_a_page_in_chinese_with_nothing_inline_or_from_outside(
    api, admin, endpoint
):
    await fill_workspace(api, endpoint)
    admin.cookies.set("evalbus_language", "zh")

    pages = await admin.crawl()

    assert len(pages) > 100
    assert {address for address, page in pages.items() if page.status_code != 200} == set()
    for address, page in pages.items():
        if address.startswith("/console/"):
            assert 'lang="zh-Hans"' in page.text
            assert "default-src 'none'" in page.headers["Content-Security-Policy"]
            for tag in elements(page):
                assert "style" not in tag and tag["tag"] != "style", address
                assert tag.get("src", tag.get("href", "/"))[0] in "/#", address
                assert tag["tag"] != "script" or "src" in tag, address


async def test_markup_stays_text_on_every_page(api, admin, endpoint):
    endpoint.script = lambda call: MARKUP
    row = {"id": MARKUP, "input": MARKUP, "reference": MARKUP, "category": MARKUP, MARKUP: MARKUP}
    await api.upload(rows=[row])
    await api.ok("POST", "models", endpoint.model(MARKUP, description=MARKUP))
    await api.ok("POST", "prompts", {"name": MARKUP, "user": f"</textarea>{MARKUP}"})
    review = review_of(MARKUP, criteria=[{"name": MARKUP, "guide": MARKUP}], blind=False)
    task = {"name": MARKUP, "dataset": "sums", "metrics": ["accuracy"], "review": review}
    await api.ok("POST", "benchmarks", {"name": MARKUP, "tasks": [task]})
    spec = {"name": MARKUP, "labels": {MARKUP: MARKUP}, "models": [MARKUP], "benchmark": MARKUP}
    run, reviewer = await awaiting_review(api, MARKUP, spec=spec)
    passage = {"start": 0, "end": len(MARKUP), "comment": MARKUP}
    rating = {"scores": {MARKUP: 3}, "note": MARKUP, "highlights": [passage]}
    await reviewer.ok("PUT", "cases/1", {"ratings": {"A": rating}, "doubtful": True})
    await reviewer.ok("POST", "submit")
    await revised(api, run, 1)

    pages = list((await admin.crawl()).values())
    await admin.sign_in(reviewer.token)
    pages += (await admin.crawl()).values()

    html = [page for page in pages if page.headers["Content-Type"].startswith("text/html")]
    assert sum("&lt;marquee" in page.text for page in html) > 25
    assert [page.url for page in html if elements(page, "marquee")] == []
    assert [page.url for page in html if page.status_code >= 404] == []


async def test_signing_in_leads_back_to_the_page_and_never_off_the_site(api, stranger):
    await api.ok("POST", "members", {"name": "ann", "role": "viewer", "password": PASSWORD})
    form = await stranger.get("models")
    stranger.csrf = csrf_of(form)
    ann = {"workspace": "default", "name": "ann", "password": PASSWORD}

    refused = await stranger.send_form(str(form.url), ann | {"password": "not this one"})
    assert (refused.status_code, control(refused, "name")["value"]) == (401, "ann")
    assert "not this one" not in refused.text

    page = await stranger.send_form(str(form.url), ann)
    assert page.url.path.endswith("/models")
    assert {"HttpOnly", "SameSite=Lax"} <= set(page.history[0].headers["Set-Cookie"].split("; "))

    stranger.follow_redirects = False
    reply = await stranger.send_form(api.root("/console/sign-in?next=//elsewhere"), ann)
    assert reply.headers["Location"] == "/console/"


async def test_signing_out_ends_the_session(api, admin):
    session = admin.cookies["evalbus_session"]

    page = await admin.send_form(api.root("/console/sign-out"))

    assert page.url.path == "/console/sign-in"
    assert (await api.get("models", headers=bearer(session))).status_code == 401


async def test_a_form_without_its_csrf_token_changes_nothing(api, admin):
    admin.csrf = "0" * 64
    forged = await admin.send_form("new/prompts", {"name": "p", "user": "{{ input }}"})
    admin.cookies.clear()
    token = {"_intent": "token", "token": api.platform.admin_token}
    forged_sign_in = await admin.send_form(api.root("/console/sign-in"), token)

    assert (forged.status_code, forged_sign_in.status_code) == (403, 403)
    assert await api.every_item("prompts") == []


async def test_pages_have_the_permissions_of_the_api(api, stranger):
    await api.ok("POST", "prompts", {"name": "p", "user": "{{ input }}"})
    await api.ok("POST", api.root("/v1/workspaces"), {"name": "other"})
    await stranger.sign_in(await api.token("vic", "viewer"))

    refusals = [
        await stranger.send_form("prompts/p/delete"),
        await stranger.send_form("prompts/p", {"name": "p", "user": "changed"}),
        await stranger.send_form("tokens", {"name": "mine", "role": "admin"}),
        await stranger.get(api.root("/console/w/other/models")),
    ]

    assert [page.status_code for page in refusals] == [403] * 4
    assert {page.status_code for page in (await stranger.crawl()).values()} == {200}


async def test_a_refused_form_keeps_what_was_typed_but_no_secret(admin, endpoint):
    typed = {"name": "m", "url": endpoint.url(), "api_key": "sk-typed", "limits.retries": "-1"}

    page = await admin.send_form("new/models", typed)

    assert (page.status_code, control(page, "url")["value"]) == (422, endpoint.url())
    assert [tag["name"] for tag in elements(page) if "aria-invalid" in tag] == ["limits.retries"]
    assert "sk-typed" not in page.text


async def test_a_token_and_a_webhooks_secret_are_shown_once(api, admin, endpoint):
    token = await admin.send_form("tokens", {"name": "ci", "role": "developer"})
    hook = await admin.send_form("new/webhooks", {"name": "ci", "url": endpoint.url()})

    shown = [page.text.split('secret">')[1].split("<")[0] for page in (token, hook)]

    assert (await api.ok("GET", api.root("/v1/me"), headers=bearer(shown[0])))["name"] == "ci"
    assert shown[1].startswith("whsec_")
    later = "".join(page.text for page in (await admin.crawl()).values())
    assert not any(secret in later for secret in shown)


async def test_a_run_is_capped_resumed_retried_rescored_and_deleted_by_forms(api, admin, endpoint):
    await api.upload()
    await api.ok("POST", "models", endpoint.model("m"))
    endpoint.script = lambda call: Fail(400) if call.prompt == "1+1" and call.attempt == 1 else "2"
    form = {
        "models[0].registered": "m",
        "tasks[0].name": "sums",
        "tasks[0].dataset": "sums",
        "tasks[0].metrics[0].name": "accuracy",
        "gates[0].figure": "accuracy.accuracy",
        "gates[0].min": "0.3",
        "budget.calls": "2",
    }
    run = run_of(await admin.send_form("new/runs", form))

    async def after(action, fields=None):
        assert run_of(await admin.send_form(f"runs/{run}/{action}", fields)) == run
        return await finish_eval(api.platform, run)

    assert (await finish_eval(api.platform, run)).run.status == "paused"
    assert (await after("resume", {"budget.calls": ""})).run.status == "completed"
    assert (await after("retry")).report.gates_passed
    rescored = await after(
        "rescore",
        {"tasks[0].name": "sums", "tasks[0].metrics[0].name": "f1"}
        | {"tasks[0].metrics[1].name": "accuracy"},
    )
    assert rescored.figure("f1.f1").n == 3
    await admin.send_form(f"runs/{run}/delete")
    assert await api.every_item("runs") == []


async def test_each_task_can_have_its_own_offline_answers(api, admin):
    form = {"models[0].protocol": "offline", "models[0].name": "old"}
    for number, answer in enumerate(["yes", "no"]):
        await api.upload(f"questions-{number}", [{"input": "?", "reference": "yes"}])
        await api.upload(answer, [{"answer": answer}])
        form |= {
            f"tasks[{number}].name": answer,
            f"tasks[{number}].dataset": f"questions-{number}",
            f"tasks[{number}].metrics[0].name": "accuracy",
            f"models[0].by_task[{number}].key": answer,
            f"models[0].by_task[{number}].value:json": f'{{"dataset": "{answer}"}}',
        }

    outcome = await finish_eval(api.platform, run_of(await admin.send_form("new/runs", form)))

    assert [each.figure("accuracy.accuracy").value for each in outcome.report.results] == [1, 0]


async def test_texts_and_patterns_are_looked_for_as_they_were_typed(api, admin):
    answers = ['Oslo, and "Bergen"', "Oslo or Bergen", "Oslo", "Sorry"]
    await api.upload("log", [{"input": "Where?", "answer": answer} for answer in answers])
    metrics = [
        {"name": "contains", "values:lines": "oslo\nbergen", "all:json": "true"},
        {"name": "not_contains", "values:lines": "sorry", "all:json": ""},
        {"name": "regex", "pattern": '"Bergen"'},
    ]
    form = {"models[0].protocol": "offline", "models[0].name": "old"}
    form |= {"tasks[0].name": "t", "tasks[0].dataset": "log"}
    for number, metric in enumerate(metrics):
        form |= {f"tasks[0].metrics[{number}].{key}": text for key, text in metric.items()}
    page = await admin.send_form("new/runs", form | {"_add": "tasks[0].metrics"})
    for key in {key for metric in metrics for key in metric}:
        assert f'].{key}"' in page.text

    outcome = await finish_eval(api.platform, run_of(await admin.send_form("new/runs", form)))

    passed = [outcome.figure(f"{metric['name']}.passed").value for metric in metrics]
    assert passed == [0.5, 0.75, 0.25]


ODD_TEXTS = ["", "x", "-1", "1e999", "[1]", "{}", '{"a":', "null", "\0", "²", "9" * 400]


async def test_odd_fields_and_queries_never_break_a_page(api, admin):
    await api.upload()
    run = f"runs/{await api.run(offline_spec())}"
    chance = random.Random(0)
    forms = ["new/runs", "new/models", "new/rubrics", "new/prompts", "new/webhooks", "tokens"]
    for path in [*forms, f"{run}/rescore", f"{run}/resume"]:
        page = await admin.get(path)
        names = sorted({tag["name"] for tag in elements(page) if "name" in tag} - {"_csrf"})
        stems = [
            name.split(cut)[0] + end for name in names for cut in ".[" for end in ("", ":json")
        ]
        for _ in range(12):
            fields = {n: chance.choice(ODD_TEXTS) for n in chance.choices(names + stems, k=3)}
            assert (await admin.send_form(path, fields)).status_code < 500, (path, fields)
    keys = ("cursor", "status", "version", "other", "only", "copy", "label")
    for path in ["runs", "new/models", "datasets/sums/rows", f"{run}/samples", f"{run}/compare"]:
        for key in keys:
            query = {key: chance.choice(ODD_TEXTS)}
            assert (await admin.get(path, params=query)).status_code < 500, (path, query)


def test_the_gateway_starts_without_loading_the_consoles_pages():
    script = (
        "import sys, evalbus_gateway.service\n"
        "sys.exit('evalbus_gateway.console.rendering' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


async def test_a_judge_is_held_against_labels_and_the_next_run_is_planned(api, admin, endpoint):
    verdicts = ["GOOD"] * 30 + ["BAD"] * 10
    rows = [{"input": "?", "answer": each, "human": n < 28} for n, each in enumerate(verdicts)]
    await api.upload("log", rows)
    await api.ok("POST", "models", endpoint.model("judge"))
    judge = {"model:json": '"judge"', "method": "template", "template": "{{ answer }}"}
    judges = [
        judge | {"label": "ok", "choices:json": '{"GOOD": 1, "BAD": 0}', "against:loose": "human"},
        judge | {"label": MARKUP.replace(".", ""), "choices:json": '["GOOD", "BAD"]'},
    ]
    form = {"models[0].protocol": "offline", "models[0].name": "old"}
    form |= {"tasks[0].name": "t", "tasks[0].dataset": "log"}
    for number, keys in enumerate(judges):
        form |= {f"tasks[0].judges[{number}].{key}": text for key, text in keys.items()}
    run = run_of(await admin.send_form("new/runs", form))
    await finish_eval(api.platform, run)
    rescore = await admin.get(f"runs/{run}/rescore")
    assert control(rescore, "tasks[0].judges[0].against:loose")["value"] == "human"
    admin.cookies.set("evalbus_language", "zh")

    report = await admin.get(f"runs/{run}/report")
    [link] = [tag["href"] for tag in elements(report, "a") if "mislabelled" in tag["href"]]
    listed = await admin.get(admin.origin + link)
    keys = [tag["data-row"] for tag in elements(listed, "tr") if "data-row" in tag]
    differing = [await admin.get(f"{admin.origin}{link}&open={key}") for key in keys]
    planned = await admin.get(f"runs/{run}/plan?difference=0.1&power=")
    refused = await admin.get(f"runs/{run}/plan?difference=10")

    assert "差回答的检出率" in report.text and not elements(report, "marquee")
    assert listed.text.count("标注为 BAD") == 2
    opened = [page.text.partition('id="open-row"')[2] for page in differing]
    assert [each.count("标注为 BAD") for each in opened] == [1, 1]
    size = await api.ok("GET", f"runs/{run}/plan", params={"difference": 0.1})
    assert f"约需 {size['samples']} 个样本，才有 80% 的把握检出" in planned.text
    assert refused.text.count("比例的两个百分点应写作 0.02") == 1
