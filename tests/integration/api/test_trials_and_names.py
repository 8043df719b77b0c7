"""A test or a preview says what a run or a save would, and a name is refused where it is typed."""

import pytest

from tests.support.api import PASSWORD, problem_of
from tests.support.console import Visitor, csrf_of, elements
from tests.unit.data.test_readers import as_xlsx

SHOUT = "def adapt_answer(answer, row):\n    return answer.upper() + row.get('reference', '')"


@pytest.fixture
async def admin(api):
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(api.platform.admin_token)
        yield visitor


def marked(page):
    return [tag["name"] for tag in elements(page) if "aria-invalid" in tag]


async def test_a_connection_test_goes_through_the_models_adapter_and_prompt(api, endpoint):
    async def tested(**body):
        return await api.post("models/m/test", json=body)

    endpoint.script = lambda call: "ready"
    await api.upload()
    await api.ok("POST", "adapters", {"name": "shout", "source": SHOUT})
    await api.ok("POST", "prompts", {"name": "brief", "user": "Be brief. {{ input }}"})
    parts = {"adapter": {"name": "shout"}, "prompt": {"name": "brief"}}
    await api.ok("POST", "models", endpoint.model("m", **parts))
    assert (await tested()).json()["answer"] == "READY"
    assert (await tested(dataset="sums", row=2)).json()["answer"] == "READY6"

    broken = "def adapt_answer(answer, row):\n    return row['absent']"
    await api.ok("PUT", "adapters/shout", {"name": "shout", "source": broken})
    result = (await tested()).json()
    assert (result["ok"], result["answer"]) == (False, "ready")
    assert "adapt_answer failed" in result["error"] and "absent" in result["error"]

    calls = len(endpoint.calls)
    await api.ok("DELETE", "adapters/shout")
    assert problem_of(await tested()) == (404, "adapter")
    await api.ok("DELETE", "prompts/brief")
    assert problem_of(await tested()) == (404, "prompt")
    assert len(endpoint.calls) == calls


async def test_a_preview_refuses_what_saving_refuses(api, admin):
    await api.upload()
    await api.ok("POST", "prompts", {"name": "p", "user": "As saved: {{ input }}"})
    await api.ok("POST", "rubrics", {"name": "r", "criteria": [{"name": "as-saved"}]})
    preview = {"dataset": "sums", "prompt": {"user": "Answer {input}"}}
    assert problem_of(await api.post("prompts/preview", json=preview)) == (422, "prompt.user")
    grading = {"template": "Is {answer} right?", "choices": {"YES": 1, "NO": 0}}
    assert problem_of(await api.post("rubrics/preview", json=grading))[1] == "template"

    for path, typed, control in [
        ("prompts/p", {"name": "p", "user": "Answer {input}"}, "user"),
        ("prompts/p", {"name": "p", "system": "{input}", "user": "{{ input }}"}, "system"),
        ("prompts/p", {"name": "p", "system": "", "user": ""}, "user"),
        ("rubrics/r", {"name": "r", "criteria[0].name": ""}, "criteria[0].name"),
    ]:
        saved = await admin.send_form(path, typed)
        tried = await admin.send_form(path, typed | {"_intent": "preview", "trial.dataset": "sums"})
        assert (tried.status_code, marked(tried)) == (saved.status_code, marked(saved))
        assert (tried.status_code, marked(tried)) == (422, [control])
        assert "saved: 1+1" not in tried.text and "as-saved" not in tried.text

    trial = {"name": "p", "_intent": "preview", "trial.dataset": "sums", "user": "{{ input }}"}
    assert marked(await admin.send_form("prompts/p", trial | {"user": "{{ nil }}"})) == ["user"]
    assert marked(await admin.send_form("prompts/p", trial | {"trial.row": "9"})) == ["trial.row"]


async def test_the_sheets_that_were_not_read_are_named(api, admin):
    table = [["input", "reference"], ["1+1", "2"]]
    sheets = {"Faq": table, "Blank": [], "More": [["ask", "say"], ["2+2", "4"]], "Old": table}
    book = as_xlsx(lambda last: last.hide(), **sheets)

    made = await api.ok("PUT", "datasets/faq/files/faq.xlsx", content=book)
    alone = await api.ok("PUT", "datasets/one/files/a.xlsx", content=as_xlsx(a=table, b=[]))

    [note] = made["files"][0]["notes"]
    assert note.startswith("Only the sheet 'Faq' of faq.xlsx was read, and not 'More' or 'Old'.")
    assert "Only the sheet" in (await admin.get("datasets/faq/rows")).text
    assert alone["files"][0]["notes"] == []


async def test_every_form_refuses_a_name_of_dots_at_the_name(api, admin, endpoint):
    await api.upload()
    for path, typed in {
        "new/models": {"url": endpoint.url()},
        "new/prompts": {"user": "{{ input }}"},
        "new/rubrics": {"criteria[0].name": "tone"},
        "new/adapters": {"source": SHOUT},
        "new/benchmarks": {},
        "new/monitors": {"dataset": "sums"},
        "new/webhooks": {"url": endpoint.url()},
        "new/members": {"role": "viewer", "password": PASSWORD},
        "new/datasets/hub": {"hub.repo": "a/b"},
        "new/datasets/traces": {},
        "tokens": {"role": "viewer"},
        "workspaces": {},
    }.items():
        page = await admin.send_form(path, {"name": "..", **typed})
        assert (page.status_code, marked(page)) == (422, ["name"]), path


async def test_a_workspace_is_found_whatever_its_capitals_and_else_refused_at_its_box(api):
    await api.ok("POST", api.root("/v1/workspaces"), {"name": "support"})
    ann = {"name": "ann", "password": PASSWORD}
    await api.ok("POST", api.root("/v1/workspaces/support/members"), ann | {"role": "viewer"})
    async with Visitor(api.platform) as visitor:
        sign_in = api.root("/console/sign-in")
        visitor.csrf = csrf_of(await visitor.get(sign_in))

        refused = await visitor.send_form(sign_in, ann | {"workspace": "Support team"})
        page = await visitor.send_form(sign_in, ann | {"workspace": "Support "})

    assert marked(refused) == ["workspace"]
    assert page.url.path == "/console/w/support/runs"


async def test_a_setting_in_a_url_is_shown_and_a_secret_beside_it_is_kept(api, endpoint):
    url = endpoint.url()
    model = endpoint.model("m") | {"url": f"{url}?v=2&code=4f9a61c0&key=k"}

    shown = await api.ok("POST", "models", model)
    assert shown["url"] == f"{url}?v=2&code=***&key=***"

    for as_read in (shown["url"], f"{url}?v=***&code=***&key=***"):
        assert (await api.ok("PUT", "models/m", shown | {"url": as_read}))["url"] == shown["url"]
        assert (await api.ok("POST", "models/m/test", {}))["ok"]
        assert endpoint.calls[-1].request.query == {"v": "2", "code": "4f9a61c0", "key": "k"}


async def test_a_setting_in_a_url_shows_in_a_setup_and_what_is_pinned(api, endpoint):
    endpoint.script = lambda call: "[[4]]"
    url, rubric = endpoint.url(), {"criteria": [{"name": "tone"}]}
    model = endpoint.model("m") | {"url": f"{url}?v=2&code=4f9a61c0"}
    task = {"name": "t", "dataset": "sums", "judge": {"model": "m", "rubric": rubric}}
    await api.upload()
    await api.ok("POST", "models", model)
    await api.ok("POST", "benchmarks", {"name": "b", "tasks": [task]})
    await api.ok("POST", "benchmarks/b/publish")

    for version in ("2", "3"):  # A pinned judge follows its registered model's query.
        await api.ok("PUT", "models/m", model | {"url": f"{url}?v={version}&code=4f9a61c0"})
        run = await api.run({"models": ["m"], "benchmark": "b"})
        setup = (await api.ok("GET", f"runs/{run}/report"))["setup"]
        [pinned] = (await api.ok("GET", "benchmarks/b/pinned"))["items"]

        [tested], [judge] = setup["models"], setup["tasks"][0]["scorers"]
        shown = [tested["endpoint"], judge["endpoint"], pinned["judges"][0]["model"]]
        assert [each["url"] for each in shown] == [f"{url}?v={version}&code=***"] * 3
        assert endpoint.calls[-1].request.query["v"] == version
        assert (await api.ok("GET", f"runs/{run}/spec"))["models"] == ["m"]
