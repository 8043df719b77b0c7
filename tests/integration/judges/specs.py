"""Judges that the fake endpoint plays, each by its model's name."""

import json
import re

PARTS = re.compile(r"<(\w+)-(\w{16})>\n(.*?)\n</\1-\2>", re.DOTALL)


def parts_of(call):
    return {tag: text for tag, _, text in PARTS.findall(call.prompt)}


def model(endpoint, name, **keys):
    return endpoint.model(name, limits={"retries": 0}, **keys)


def graded(endpoint, label="graded", name="grader", **keys):
    """With the default script, which echoes, its verdict is the answer itself."""
    written = {"template": "{{ answer }}", "choices": {"GOOD": 1, "BAD": 0}}
    return {"label": label, "model": model(endpoint, name), **written, **keys}


def grounded(endpoint, **keys):
    by_claims = {"method": "claims", "context": ["captured.contexts"]}
    return {"label": "grounded", "model": model(endpoint, "checker"), **by_claims, **keys}


def check_claims(call):
    """A claim is what ends in a full stop, and is supported if a passage has it word for word."""
    parts = parts_of(call)
    if "answer" in parts:
        claims = re.findall(r"[^.。\s][^.。]*[.。]", parts["answer"])
        return f"```json\n{json.dumps({'claims': claims}, ensure_ascii=False)}\n```"
    passages = " ".join(text for tag, text in parts.items() if tag.startswith("passage"))
    claims = [text for tag, text in parts.items() if tag.startswith("claim")]
    verdicts = [
        {"claim": n, "reason": "I looked", "supported": claim in passages}
        for n, claim in enumerate(claims, start=1)
    ]
    return json.dumps({"verdicts": verdicts[::-1]})


def calls_to(endpoint):
    """By model, since the last time that this was asked."""
    names = [call.model for call in endpoint.calls]
    endpoint.calls.clear()
    return {name: names.count(name) for name in names}
