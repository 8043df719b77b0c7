"""Small evals over offline answers, and ways to look at what they gave."""

import re

from tests.support.evals import run_eval, sdk

ACCURACY = "accuracy.accuracy"
ANSWERS = re.compile(r"<(answer(?:_[AB])?)-(\w+)>\n(.*?)\n</\1-\2>", re.DOTALL)


def offline(*names):
    return [{"name": name, "protocol": "offline", "field": name} for name in names]


def task(**keys):
    return {"name": "quiz", "files": ["rows.jsonl"], "metrics": ["accuracy"]} | keys


def quiz(count, **is_right):
    """Each model's rule takes a row's number. None leaves the answer out, which is an error."""
    rows = [{"id": str(n), "input": f"question {n}", "reference": "yes"} for n in range(count)]
    for model, rule in is_right.items():
        for number, row in enumerate(rows):
            if rule(number) is not None:
                row[model] = "yes" if rule(number) else "no"
    return rows


async def run(platform, models, rows, task_keys=None, **spec):
    spec = {"models": models, "tasks": [task(**task_keys or {})], **spec}
    return await run_eval(platform, spec, {"rows.jsonl": rows})


def shown_to_judge(call):
    return [answer for _, _, answer in ANSWERS.findall(call.prompt)]


async def saved_report(platform, outcome, path):
    return (await sdk(platform).runs.export_report(outcome.run.id, path)).read_text()
