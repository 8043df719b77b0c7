"""Nothing that a blind reviewer can fetch ties an answer to its model, whatever their role."""

import re

import pytest

from evalbus_gateway.table import ROUTES
from tests.support.api import bearer, offline_spec
from tests.support.console import Visitor
from tests.support.fake_protocols import Fail, Say
from tests.support.reviewing import Reviewer, awaiting_review, review_of, revised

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
        for ending in ("html", "md", "xml", "jsonl", "csv", "xlsx", "parquet")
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


async def test_no_filter_tells_a_hit_from_a_miss(api, reviewers):
    ann, replies = reviewers[0], set()
    queries = [{"search": "aloud"}, {"search": "absent"}, {"cause": "unread"}, {"sort": "typo"}]
    for route in ("samples", "samples/side-by-side", "samples.csv", "samples.parquet"):
        for query in queries:
            reply = await api.get(
                f"runs/{ann.run}/{route}", params=query, headers=bearer(ann.token)
            )
            replies.add((reply.status_code, reply.json()["detail"]))

    assert [status for status, _ in replies] == [403]


async def test_the_order_differs_by_case_and_reviewer_and_stays_on_reload(reviewers):
    async def live_comes_first(reviewer):
        return ["aloud" in case["answers"][0]["text"] for case in await reviewer.cases()]

    ann, bob = [await live_comes_first(reviewer) for reviewer in reviewers]

    assert set(ann[1:]) == {True, False}
    assert ann != bob
    assert ann == await live_comes_first(reviewers[0])


def without_labels(case):
    return [answer | {"label": ""} for answer in case["answers"]]


async def review_by_ann(api, models, rows=({"input": "q"},), task=None, **review):
    await api.upload(rows=rows)
    task = {"metrics": [], "review": review_of("ann", **review), **(task or {})}
    return await awaiting_review(api, "ann", spec=offline_spec(task, models=models))


@pytest.mark.parametrize("blind", [True, False])
async def test_answers_that_say_the_same_look_the_same(api, endpoint, blind):
    replies = {
        "plain": "Four",
        "thinker": Say("\n\nFour\n", reasoning="PONDERED"),
        "inline": "<think>PONDERED</think>Four",
        "capped": Say("Four", truncated=True),
    }
    endpoint.script = lambda call: replies[call.model]
    run, ann = await review_by_ann(api, [*map(endpoint.model, replies)], blind=blind)

    [case] = await ann.cases()
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(ann.token)
        page = (await visitor.get(f"runs/{run}/review/cases/1")).text

    assert [words in page for words in ("PONDERED", "Reasoning", "Cut off")] == [not blind] * 3
    assert (without_labels(case) == without_labels(case)[:1] * 4) is blind


async def test_reasoning_is_shown_where_every_model_has_some(api, endpoint):
    second = {"both": Say("b", reasoning="hm"), "one": "b", "failed": Fail(400)}
    endpoint.script = lambda c: Say("a", reasoning="hm") if c.model == "a" else second[c.prompt]
    rows = [{"input": question} for question in second]
    _, ann = await review_by_ann(api, [endpoint.model("a"), endpoint.model("b")], rows)

    shown = [[each["details"]["reasoning"] for each in c["answers"]] for c in await ann.cases()]

    assert shown == [["hm", "hm"], ["", ""], [""]]


async def test_a_recorded_conversation_looks_like_a_live_one(api, endpoint):
    endpoint.script = lambda call: Say("Yes", reasoning="hm" if call.prompt == "q" else None)
    said = [("user", "q"), ("assistant", "\nYes"), ("user", "Sure?"), ("assistant", "YES")]
    log = [{"role": role, "content": text} for role, text in said]
    log[-1]["reasoning_content"] = "so"
    shouting = {"source": "def adapt_answer(answer, row):\n    return answer.upper()"}
    logged = {"name": "logged", "protocol": "offline", "transcript": "log"}
    models = [endpoint.model(adapter=shouting), logged]
    rows = [{"input": "q", "more": ["Sure?"], "log": log}]
    task = {"fields": {"input": "input", "turns": "more"}}
    _, ann = await review_by_ann(api, models, rows, task)

    first, second = without_labels((await ann.cases())[0])

    assert first == second
    assert [line["text"] for line in first["dialogue"]] == ["Yes", "Sure?"]


@pytest.mark.parametrize("blind", [True, False])
async def test_a_case_has_each_message_once_and_in_its_place(api, endpoint, blind):
    """One conversation is recorded, and in the other the simulated user stops."""
    endpoint.script = lambda call: "Farewell" if call.model == "customer" else "Parcel sent"
    said = [("user", "Where is it?"), ("assistant", "Parcel sent"), ("user", "Farewell")]
    rows = [{"input": "Where is it?", "log": [{"role": r, "content": text} for r, text in said]}]
    user = {"model": endpoint.model("customer"), "prompt": "Ask", "stop": "Farewell"}
    logged = {"name": "logged", "protocol": "offline", "transcript": "log"}
    await api.upload(rows=rows)
    token = await api.token("ann", "reviewer")
    for model, keys in ((endpoint.model(), {"user": user}), (logged, {})):
        task = {
            "metrics": [],
            "fields": {"input": "input"},
            "review": review_of("ann", blind=blind),
        }
        run = await api.run(offline_spec(task | keys, models=[model]), until="awaiting_review")
        async with Visitor(api.platform) as visitor:
            await visitor.sign_in(token)
            page = await visitor.get(f"runs/{run}/review/cases/1")

        shown = re.findall(r">\s*(Where is it\?|Parcel sent|Farewell)\s*<", page.text)
        assert shown == [text for _, text in said]


async def test_a_greeting_comes_before_the_input_which_is_shown_once_for_each_answer(api, endpoint):
    """The live model's user repeats the input, which makes its first reply no greeting."""
    endpoint.script = lambda call: "Parcel sent"
    said = [("assistant", "Welcome"), ("user", "Where is it?"), ("assistant", "Parcel sent")]
    log = [{"role": role, "content": text} for role, text in said]
    await api.upload(rows=[{"input": "Where is it?", "log": log, "more": ["Where is it?"]}])
    logged = {"name": "logged", "protocol": "offline", "transcript": "log"}
    greeted, plain = ["Welcome", "Where is it?", "Parcel sent"], ["Where is it?", "Parcel sent"]
    async with Visitor(api.platform) as visitor:
        await visitor.sign_in(await api.token("ann", "reviewer"))
        for models, fields, expected in (
            ([logged], {}, greeted),
            ([logged, endpoint.model()], {}, greeted + plain),
            ([endpoint.model()], {"turns": "more"}, plain * 2),
        ):
            task = {"metrics": [], "fields": {"input": "input", **fields}}
            spec = offline_spec(task | {"review": review_of("ann", blind=False)}, models=models)
            run = await api.run(spec, until="awaiting_review")
            page = await visitor.get(f"runs/{run}/review/cases/1")

            assert re.findall(r">\s*(Welcome|Where is it\?|Parcel sent)\s*<", page.text) == expected


async def test_tool_calls_lose_their_providers_marks_and_highlights_keep_their_place(api):
    def calls(id, arguments):
        return [{"id": id, "function": {"name": "weather", "arguments": arguments}}]

    row = {
        "input": "q",
        "old": calls("toolu_01AbC", {"city": "北京", "unit": "celsius"}),
        "new": calls("call_9", '{"city":"\\u5317\\u4eac","unit":"celsius"}'),
        "text": "\n\n It is ten celsius",
    }
    models = [{"name": n, "protocol": "offline", "field": n} for n in ("old", "new", "text")]
    run, ann = await review_by_ann(api, models, [row])
    [case] = await ann.cases()
    first, second = (each for each in without_labels(case) if each["details"]["tool_calls"])
    assert first == second

    ratings = {}
    for answer in case["answers"]:
        start = answer["text"].index("celsius")
        passage = {"start": start, "end": start + 7, "comment": ""}
        ratings[answer["label"]] = {"scores": {"right": 3}, "note": "", "highlights": [passage]}
    assert (await ann.ok("PUT", "cases/1", {"ratings": ratings}))["marks"]["ratings"] == ratings
    await ann.finish()
    await revised(api, run, 1)

    named = await api.ok("GET", f"runs/{run}/review/second/cases/1")
    texts = {answer["model"]: answer["text"] for answer in named["answers"]}
    passages = [(texts[each["model"]], each["highlights"][0]) for each in named["ratings"]]
    assert [text[at["start"] : at["end"]] for text, at in passages] == ["celsius"] * 3
