"""A workspace with something on every page of the console. Its models and marks are scripted."""

import json
import zlib

from tests.support.api import PASSWORD, bearer
from tests.support.evals import finish_eval
from tests.support.fake_protocols import Fail

QUESTIONS = [
    ("billing", "When is an invoice sent for the {} plan?", "On the first day of the month"),
    ("billing", "Can I get a refund on the {} plan?", "Yes, within 30 days of payment"),
    ("account", "How do I reset a password on the {} plan?", "From the sign-in page, by email"),
    ("account", "Who can invite members on the {} plan?", "Any admin of the workspace"),
    ("storage", "How long are backups kept on the {} plan?", "For 35 days"),
    ("storage", "Where is the data of the {} plan stored?", "In the region chosen at sign-up"),
]
PLANS = ("Free", "Starter", "Team", "Business", "Scale", "Campus", "Partner", "Enterprise")
ROWS = [
    {"category": category, "question": question.format(plan), "reference": reference}
    for plan in PLANS
    for category, question, reference in QUESTIONS
]
SKILL = {"tuned-8b": 90, "base-8b": 55, "tiny-1b": 45}
REVIEW = {
    "criteria": [
        {"name": "correctness", "guide": "5 agrees with the reference, and 1 contradicts it."},
        {"name": "tone", "guide": "Would you send it to a customer as it is?"},
    ],
    "reviewers": ["mei", "omar"],
    "sample": 6,
}


def _script(call):
    luck = zlib.crc32(f"{call.model}{call.prompt}".encode()) % 100
    if call.model == "judge":
        score, winner = (2, "tie") if "support team" in call.prompt else (5, "A")
        verdict = {"score": score, "winner": winner if luck % 3 else "B"}
        return f"Checked against the reference.\n{json.dumps(verdict)}"
    if luck == 7:
        return Fail(400, "the prompt was filtered")
    known = (row["reference"] for row in ROWS if row["question"] in call.prompt)
    if luck < SKILL[call.model]:
        return next(known, "ready")
    return "That depends on the plan. Please ask the support team, who can look at the account."


async def fill_workspace(api, endpoint):
    """Gives the runs' ids and the reviewers' tokens, by name."""
    endpoint.script = _script
    made = await _register(api, endpoint)
    judge = {"model": "judge", "rubric": "correctness"}
    task = {"name": "faq", "dataset": "support-faq", "metrics": ["accuracy", "f1"]}
    await api.ok("POST", "benchmarks", {"name": "next-quarter", "tasks": [task]})
    await api.ok("POST", "benchmarks", {"name": "support", "tasks": [task | {"judge": judge}]})
    await api.ok("POST", "benchmarks/support/publish")

    pair = ["tuned-8b", "base-8b"]
    gate = {"figure": "accuracy.accuracy", "model": "tuned-8b", "not_worse_than": "base-8b"}
    nightly = {"benchmark": "support", "labels": {"build": "1432"}, "gates": [gate]}
    reviewed = {"models": pair, "tasks": [task | {"judge": judge, "review": REVIEW}]}
    compared = {"limit": 12, "tasks": [task | {"judge": judge | {"mode": "compare"}}]}
    for name, spec, until in [
        ("capped", {"models": pair, "tasks": [task], "budget": {"calls": 20}}, "paused"),
        ("head-to-head", {"models": list(SKILL), **compared}, "completed"),
        ("calibration", reviewed, "awaiting_review"),
        ("tone-check", reviewed, "awaiting_review"),
        ("nightly", {"models": list(SKILL), "output": "nightly/", **nightly}, "completed"),
    ]:
        made[name] = await api.run({"name": name, **spec}, until)
    for harshness, reviewer in enumerate(REVIEW["reviewers"]):
        await _review(api, made["calibration"], bearer(made[reviewer]), harshness)
    await finish_eval(api.platform, made["calibration"])
    return made


async def _register(api, endpoint):
    for name in [*SKILL, "judge"]:
        price = {"input": 0.2, "output": 0.6}
        await api.ok("POST", "models", endpoint.model(name, price=price, params={"temperature": 0}))
    await api.upload("support-faq", ROWS, "faq.jsonl")
    prompt = {"system": "You answer for the support desk.", "user": "Be brief. {{ input }}"}
    await api.ok("POST", "prompts", {"name": "brief", **prompt})
    await api.ok("POST", "rubrics", {"name": "tone", "criteria": REVIEW["criteria"][1:]})
    source = "def adapt_answer(answer, row):\n    return answer.strip()"
    await api.ok("POST", "adapters", {"name": "trim", "source": source})
    hook = {"name": "ci", "url": endpoint.url("custom"), "types": ["run.cancelled"]}
    await api.ok("POST", "webhooks", hook)
    await api.ok("POST", "members", {"name": "dana", "role": "developer", "password": PASSWORD})
    await api.ok("POST", api.root("/v1/administrators"), {"name": "root", "password": PASSWORD})
    return {name: await api.token(name, "reviewer") for name in REVIEW["reviewers"]}


async def _review(api, run, reviewer, harshness):
    review = f"runs/{run}/review"
    for case in (await api.ok("GET", f"{review}/cases", headers=reviewer))["items"]:
        ratings = {}
        for answer in case["answers"]:
            is_right = answer["text"] == case["reference"]
            scores = {"correctness": 5 if is_right else 2, "tone": 4 - harshness * is_right}
            ratings[answer["label"]] = {"scores": scores}
        if doubtful := case["number"] == 3 and not harshness:
            passage = {"start": 0, "end": 8, "comment": "Too curt"}
            ratings[answer["label"]] |= {"note": "It names no plan.", "highlights": [passage]}
        marks = {"ratings": ratings, "doubtful": doubtful}
        await api.ok("PUT", f"{review}/cases/{case['id']}", marks, headers=reviewer)
    await api.ok("POST", f"{review}/submit", headers=reviewer)
