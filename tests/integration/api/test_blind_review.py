"""Nothing that a blind reviewer can fetch ties an answer to its model, whatever their role."""

import pytest

from evalbus_gateway.table import ROUTES
from tests.support.api import bearer
from tests.support.console import Visitor
from tests.support.fake_protocols import Fail
from tests.support.reviewing import Reviewer, review_of

MODELS = ("model-live", "model-filed")
ANSWER = "UTTERED"
SCORE_THAT_QUOTES = "def score(row, answer):\n    raise ValueError(answer)"


@pytest.fixture
async def reviewers(api, endpoint):
    """Admins of the workspace, on a run with a failed call and errors that quote the answers."""
    rows = [{"input": f"q{n}", "filed": f"{ANSWER} on paper {n}"} for n in range(24)]
    await api.upload(rows=rows)
    endpoint.script = lambda call: Fail(400) if call.prompt == "q0" else f"{ANSWER} aloud"
    tokens = [await api.token(name, "admin") for name in ("ann", "bob")]
    task = {
        "name": "sums",
        "dataset": "sums",
        "metrics": [{"label": "quoting", "adapter": {"source": SCORE_THAT_QUOTES}}],
        "review": review_of("ann", "bob"),
    }
    models = [
        endpoint.model(MODELS[0]),
        {"name": MODELS[1], "protocol": "offline", "field": "filed"},
    ]
    run = await api.run({"models": models, "tasks": [task], "output": "out/"}, "awaiting_review")
    return [Reviewer(api, run, token) for token in tokens]


async def every_route(reviewer):
    values = {"workspace": "default", "id": reviewer.run, "other": reviewer.run, "case": 2}
    values |= {"name": "sums", "file": "rows.jsonl", "path": "out", "kind": "dataset"}
    values["image"] = 32 * "0"
    paths = {
        route.path.format(**values, format=ending)
        for route in ROUTES
        for ending in ("html", "md", "xml", "jsonl", "csv", "xlsx")
        if route.method == "GET" and route.suffix != "/events"
    }
    api, headers = reviewer.api, bearer(reviewer.token)
    return {path: (await api.get(api.root(path), headers=headers)).text for path in paths}


async def every_event(reviewer):
    text = ""
    headers = bearer(reviewer.token)
    async with reviewer.api.stream("GET", "events?after=0", headers=headers) as stream:
        async for piece in stream.aiter_text():
            text += piece
            if "run.awaiting_review" in text:
                break
    return text


async def test_answers_appear_only_in_the_cases_and_there_with_no_model(api, reviewers):
    ann = reviewers[0]
    fetched = await every_route(ann) | {"events": await every_event(ann)}
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(ann.token)
        fetched |= {address: page.text for address, page in (await visitor.crawl()).items()}

    with_answers = {address: text for address, text in fetched.items() if ANSWER in text}

    assert len(with_answers) == 24 + 2  # each case's page, and the API's list and single case
    for address, text in with_answers.items():
        assert "/review/cases" in address
        assert not any(model in text for model in MODELS), address
    # Knowing whose call failed would give away the one answer that the first case has left.
    assert not [address for address, text in fetched.items() if "HTTP 400" in text]


async def test_the_order_differs_by_case_and_reviewer_and_stays_on_reload(reviewers):
    async def live_comes_first(reviewer):
        return ["aloud" in case["answers"][0]["text"] for case in await reviewer.cases()]

    ann, bob = [await live_comes_first(reviewer) for reviewer in reviewers]

    assert set(ann[1:]) == {True, False}
    assert ann != bob
    assert ann == await live_comes_first(reviewers[0])
