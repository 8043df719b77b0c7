"""People's published ratings, replayed through the review API."""

import csv
import json
from collections import defaultdict
from statistics import mean

import pytest

from tests.support.reviewing import awaiting_review, revised

SYSTEMS = ("bart", "bart-dpr", "human")
CRITERIA = ("correctness", "selection", "overall")


def squality_questions(public_data):
    lines = (public_data / "squality_human" / "all-responses.jsonl").read_bytes().splitlines()
    return {
        f"{passage['passage-id']}/{number}": responses
        for passage in map(json.loads, lines)
        for number, responses in passage["questions"].items()
    }


async def squality_spec(api, questions):
    """Three of the four raters saw each question, so each panel of three gets a task."""
    panels = defaultdict(list)
    for name, responses in questions.items():
        panel = tuple(sorted(review["worker_id"] for review in responses["human"]["reviews"]))
        panels[panel].append({"input": name} | {s: responses[s]["response"] for s in SYSTEMS})
    criteria = [{"name": name, "scale": [0, 100]} for name in CRITERIA]
    tasks = []
    for panel, rows in panels.items():
        name = "-".join(panel)
        await api.upload(name, rows)
        review = {"criteria": criteria, "reviewers": panel}
        tasks.append({"name": name, "dataset": name, "review": review})
    models = [{"name": name, "protocol": "offline", "field": name} for name in SYSTEMS]
    return {"models": models, "tasks": tasks}


def as_rated_by(rater, questions):
    def score(case, answer):
        [response] = [
            response
            for response in questions[case["input"]].values()
            if response["response"].strip() == answer["text"].strip()
        ]
        [review] = [review for review in response["reviews"] if review["worker_id"] == rater]
        return {name: review[f"{name}-rating"] for name in CRITERIA}

    return score


async def test_squality_gives_its_system_means(api, public_data):
    questions, raters = squality_questions(public_data), ("2", "3", "6", "8")
    run, *reviewers = await awaiting_review(api, *raters, spec=await squality_spec(api, questions))

    for rater, reviewer in zip(raters, reviewers, strict=True):
        await reviewer.finish(as_rated_by(rater, questions))

    results = (await revised(api, run, 1)).report.results
    assert {result.figure("review.overall").n for result in results} == {25}
    found = {
        system: [
            round(mean(r.figure(f"review.{name}").value for r in results if r.model == system), 2)
            for name in CRITERIA
        ]
        for system in SYSTEMS
    }
    assert found == {
        "bart": [34.84, 15.62, 18.14],
        "bart-dpr": [45.40, 24.26, 27.91],
        "human": [94.11, 88.77, 91.26],
    }


async def test_krippendorffs_example_gives_the_published_alphas(api, public_data):
    """An observer voids the units that they left out, and a second review restores those."""
    units = list(
        csv.DictReader((public_data / "krippendorff/ratings.csv").read_text().splitlines())
    )
    await api.upload("units", [{"input": unit["unit"], "answer": "-"} for unit in units])
    review = {"criteria": [{"name": "value"}], "reviewers": list("ABCD")}
    spec = {
        "models": [{"name": "m", "protocol": "offline", "field": "answer"}],
        "tasks": [{"name": "units", "dataset": "units", "review": review}],
    }
    run, *observers = await awaiting_review(api, *"ABCD", spec=spec)

    for name, observer in zip("ABCD", observers, strict=True):
        for case, unit in enumerate(units, 1):
            scored = {"ratings": {"A": {"scores": {"value": unit[name]}}}}
            await observer.ok("PUT", f"cases/{case}", scored if unit[name] else {"void": True})
        await observer.ok("POST", "submit")
    await revised(api, run, 1)
    for case in range(1, len(units) + 1):
        await api.ok("PUT", f"runs/{run}/review/second/cases/{case}", {"void": False})
    await api.ok("POST", f"runs/{run}/review/second/submit")

    alpha = (await revised(api, run, 2)).report.tasks[0].review.alpha["value"]
    published = {"nominal": 0.743, "ordinal": 0.815, "interval": 0.849, "ratio": 0.797}
    assert alpha.model_dump() == pytest.approx(published, abs=0.0005)
