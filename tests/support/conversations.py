"""Small conversations and agents against the fake endpoint."""

from tests.support.evals import run_eval
from tests.support.fake_protocols import Say

ENVIRONMENT = {"setup": "reset", "verify": "grade"}


def conversation_eval(models, rows, run=None, **task):
    """The spec and its files."""
    models = models if isinstance(models, list) else [models]
    spec = {"models": models, "tasks": [{"name": "t", "files": ["rows.jsonl"], **task}]}
    return spec | (run or {}), {"rows.jsonl": rows}


async def converse(platform, models, rows, run=None, **task):
    return await run_eval(platform, *conversation_eval(models, rows, run, **task))


def replies_so_far(call):
    return sum(role == "assistant" for role, _ in call.heard.turns)


def in_order(*replies):
    """A model that gives these replies, one after the other, in every conversation."""
    return lambda call: replies[replies_so_far(call)]


def calling(name, text=None, **arguments):
    return Say(text, tool_calls=[(name, arguments)])


def spoken(line):
    return [(message.role, message.content) for message in line.transcript]


def with_environment(server, *tools, **keys):
    """Has the server offer these tools, and reward every conversation."""
    server.offer("reset", *tools, "grade")
    server.script = lambda use: {"reward": 1} if use.name == "grade" else f"{use.name} is done"
    return {"mcp": server.url, **ENVIRONMENT, **keys}
