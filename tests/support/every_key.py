"""Eval files that between them use every key of a run and of a task."""

from typing import get_args

from pydantic import BaseModel

from tests.support.api import PASSWORD, offline_spec

ROWS = [
    {
        "q": "1+1",
        "gold": "2",
        "key": f"row-{n}",
        "brief": "Be brief.",
        "topic": "sums",
        "rule": "numeric",
        "expected": "2",
        "family": str(n % 2),
        "photos": [],
        "later": ["And again?"],
        "offered": [{"name": "look"}],
        "options": ["2", "3"],
        "answer": "2!",
        "said": [{"role": "user", "content": "1+1"}, {"role": "assistant", "content": "2"}],
        "human": 1,
        "material": "One and one make two.",
        "channel": "web, app",
        "time": "2026-01-10T00:00:00Z",
    }
    for n in range(4)
]
_DATA = {"dataset": "all", "fields": {"input": "q", "reference": "gold"}}
_ROW_ADAPTER = {"name": "same", "source": "def adapt_row(row):\n    return row\n"}
_SCORE = {"name": "own", "source": "def score(row, answer):\n    return 1\n"}
_TOOLS = {"source": "def call_tool(name, arguments, row, history):\n    return 1\n"}


async def eval_files(api, endpoint, tool_server):
    """Registers what they name."""
    protocols = {"embedder": "embeddings", "base": "completions", "other-base": "completions"}
    for name in ("a", "b", *protocols):
        await api.ok("POST", "models", endpoint.model(name, protocols.get(name, "openai")))
    await api.ok("POST", "members", {"name": "ann", "role": "reviewer", "password": PASSWORD})
    await api.upload("all", ROWS)
    await api.upload("all", [ROWS[0] | {"key": "extra"}], "extra.jsonl")
    await api.upload("more", [row | {"q": "2-0"} for row in ROWS])
    await api.upload("logs", [{"said": ROWS[0]["said"]}] * 5)
    await api.upload()
    tool_server.offer("reset", "look", "grade", "close")
    earlier, mcp = await api.run(offline_spec()), tool_server.url
    return [_asking(endpoint, earlier), _acting(endpoint, mcp), _scoring(endpoint), _picking()]


def _asking(endpoint, earlier):
    fields = {"id": "key", "system": "brief", "category": "topic"}
    task = {
        "name": "asked",
        "dataset": "all",
        "files": ["rows.jsonl"],
        "fields": _DATA["fields"] | fields | {"check_type": "rule", "check": "expected"},
        "prompt": {"system": "1e3", "user": "Work out:\n{{ input }}"},
        "adapter": _ROW_ADAPTER,
        "params": {"stop": ["a, b"], "tag": "09", "app_key": "sk-in-params"},
        "examples": {"dataset": "more", "count": 1, "by": "category", "as": "text"}
        | {"answer": "It is {{ reference }}"},
        "filtered": "answer",
        "where": {"channel": ["web, app", "7", None], "topic": "sums", "family": ["0", "1"]},
        "since": "2026-01-01",
        "until": "2026-02-01",
        "metrics": ["accuracy", {"name": "contains", "values": ["a, b"], "ignore_case": False}],
        "judge": {"model": "a", "mode": "compare", "baseline": "b", "rubric": "helpfulness"},
        "review": {"criteria": [{"name": "tone", "guide": "Kind?", "scale": [0, 10]}]}
        | {"reviewers": ["ann"], "blind": False, "sample": 2},
    }
    batched = endpoint.model("batched", batch=True, api_key="sk-typed", params={"seed": 1})
    latest = {"labels": {"branch": "main"}, "model": "a"}
    accuracy = {"figure": "accuracy.accuracy"}
    return {
        "name": "asking",
        "description": "Every key",
        "labels": {"branch": "main", "price": "${5}"},
        "models": [
            {"name": "a", "vary": {"params.user": ["x, y", "0", 0], "prompt.system": ["Hi, you"]}},
            "b",
            batched | {"price": {"input": 1, "batch": 0.5}, "headers": {"X-Team": "red"}},
        ],
        "prompt": "Say {{ input }}",
        "tasks": [task],
        "limit": 3,
        "repeats": 2,
        "max_errors": 0.25,
        "reuse": True,
        "seed": 7,
        "output": "nightly/",
        "budget": {"calls": 1, "tokens": 1000, "cost": 2.5},
        "gates": [
            accuracy | {"task": "asked", "model": "b", "category": "sums", "min": 0, "max": 0.9},
            accuracy | {"not_worse_than": "b", "margin": 0.1},
            accuracy | {"not_worse_than": latest, "paired": False},
            accuracy | {"not_worse_than": {"run": earlier, "model": "new"}},
        ],
    }


def _acting(endpoint, mcp):
    scale = {"better": "lower", "range": [0, 10], "verify": "grade"}
    server = {"mcp": mcp, "headers": {"X-Key": "sk-of-tools"}, "timeout": 5, **scale}
    by_figure = {"better": {"steps": "lower"}, "range": {"steps": [0, 9]}, "verify": "grade"}
    tools = {"tools": [{"name": "look"}]}
    tasks = {
        "served": {
            "environment": server | {"setup": "reset", "teardown": "close", "ends": ["look"]},
            "user": {"model": "b", "prompt": "You want {{ input }}", "stop": "Bye"},
            "max_calls": 5,
            "metrics": [{"name": "accuracy", "per_turn": True}],
        },
        "worked": {"environment": {"function": "tools@1", **by_figure}, **tools},
        "mocked": {
            "environment": {"adapter": _TOOLS},
            "fields": _DATA["fields"]
            | {"turns": "later", "tools": "offered", "cluster": "family", "images": "photos"},
            "judge": {"model": endpoint.model("written", api_key="sk-of-judge"), "per_turn": True}
            | {"rubric": "helpfulness"},
            "judges": [{"label": "each", "model": "b", "per_turn": True, "rubric": "safety"}],
        },
    }
    return {
        "name": "acting",
        "models": ["a"],
        "tasks": [{"name": name, **_DATA, **keys} for name, keys in tasks.items()],
        "budget": {"calls": 1},
    }


def _scoring(endpoint):
    by_template = {"model": "a", "template": "{{ answer }}"}
    limits = {"concurrency": 2, "rpm": 60, "timeout": 5, "retries": 1}
    task = {
        "metrics": [
            {"name": "accuracy", "label": "digit", "extract": "[0-9]", "against": "human"},
            {"adapter": _SCORE, "better": "lower", "range": [0, 5]},
            {"label": "pii", "function": "pii@1", "timeout": 3, "limits": limits},
            {"label": "style", "url": endpoint.url(), "headers": {"X-Key": "sk-of-style"}},
        ],
        "judge": {"model": "a", "against": "human"},
        "judges": [
            {"label": "panel", "models": ["b", "a"], "rubric": "safety"},
            by_template | {"label": "ok", "choices": {"GOOD": 1, "BAD": 0}, "against": "human"},
            by_template | {"label": "kind", "choices": ["sum", "other"], "system": "Sort it."},
            by_template | {"label": "marks", "verdict": "[0-9]+", "scale": [1, 10]},
            {"label": "grounded", "model": "a", "method": "claims", "context": ["material"]},
            {"label": "near", "model": "embedder", "method": "similarity"},
        ],
    }
    models = [
        {"name": "saved", "protocol": "offline", "field": "answer", "capture": {"t": "$.topic"}},
        {"name": "logged", "protocol": "offline", "transcript": "said"}
        | {"answers": {"dataset": "logs"}},
        {"name": "app", "function": "app@1", "field": "text", "limits": {"retries": 2}},
    ]
    return {
        "name": "scoring",
        "models": models,
        "tasks": [{"name": "scored", **_DATA, **task}],
        "sample": 3,
        "stop": {"figure": "digit.accuracy", "width": 0.1},
    }


def _picking():
    return {
        "name": "picking",
        "models": ["base", "other-base"],
        "tasks": [{"name": "picked", **_DATA, "choices": "options"}],
        "stop": {"figure": "choices.accuracy", "when": "decided"},
        "budget": {"calls": 1},
    }


def keys_of(shape, without):
    """Each of a spec's shapes with each of its keys, at any depth."""
    found = set()
    if isinstance(shape, type) and issubclass(shape, BaseModel):
        for name, field in shape.model_fields.items() if shape not in without else ():
            *_, owner = (
                each for each in shape.__mro__ if name in getattr(each, "model_fields", ())
            )
            found |= {(owner.__name__, name), *keys_of(field.annotation, without)}
    return found.union(*(keys_of(inner, without) for inner in get_args(shape)))


def keys_used_in(value):
    """Those of a parsed spec that are not at their defaults."""
    if isinstance(value, BaseModel):
        written = value.model_dump(exclude_defaults=True, by_alias=False)
        own = {(shape.__name__, key) for shape in type(value).__mro__ for key in written}
        return own | keys_used_in([inner for _, inner in value])
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set().union(*map(keys_used_in, inside))
