"""Each value of a good body, replaced in turn by values that break careless code.

Unlike generated bodies, these are nearly right, so they get past the first checks.
"""

from copy import deepcopy

import pytest

from tests.support.api import offline_spec, problem_of

ODD_TEXTS = ("", "\x00", "sums@" + "9" * 5000, "$..[?(", "{{ 1/0 }}", "../*")
ODD_NUMBERS = (-1, 2**63, 1e308)


@pytest.fixture
def setting_overrides(endpoint):
    return {"allow_addresses": f"127.0.0.1:{endpoint.port}"}


def good_bodies(endpoint, run):
    model = endpoint.model("m", "custom", api_key="k", headers={"X-Key": "k"}, params={"n": 1})
    rubric = {"name": "r", "context": ["old"], "criteria": [{"name": "c"}], "scale": [1, 5]}
    scoring = {
        "metrics": [{"name": "accuracy", "label": "a", "extract": "(.*)"}],
        "judge": {"model": endpoint.model("j", price={"input": 1}), "rubric": rubric},
    }
    task = {"name": "t", "dataset": "sums", "files": ["rows.jsonl"], "fields": {"id": "id"}}
    offline = {"protocol": "offline", "field": "old"}
    gate = {"figure": "a.accuracy", "task": "t", "not_worse_than": "o", "model": "m", "margin": 0}
    whole_run = {
        "models": [model, {"name": "o", "answers": {"dataset": "sums"}, **offline}],
        "tasks": [task | scoring],
        "prompt": "{{ input }}",
        "output": "out",
        "gates": [gate],
    }
    row = {"dataset": "sums", "version": 1, "row": 0, "fields": {"input": "input"}}
    earlier = {"name": "e", "protocol": "offline", "answers": {"run": run, "model": "old"}}
    return [
        ("runs/dry-run", whole_run),
        ("runs/dry-run", offline_spec(models=[earlier])),
        ("prompts/preview", {"prompt": {"system": "s", "user": "{{ input }}"}, **row}),
        ("rubrics/preview", {"rubric": rubric, "answer": "a", **row}),
    ]


def variants(value):
    """Copies of a JSON value, each with one text or number made odd."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for odd in variants(value[key]):
                copy = deepcopy(value)
                copy[key] = odd
                yield copy
    else:
        yield from ODD_TEXTS if isinstance(value, str) else ODD_NUMBERS


async def test_no_odd_value_is_a_server_error(api, endpoint):
    await api.upload()
    for path, body in good_bodies(endpoint, await api.run(offline_spec())):
        await api.ok("POST", path, body)
        for variant in variants(body):
            response = await api.post(path, json=variant)
            assert response.is_success or problem_of(response)[0] < 500, (path, variant)
