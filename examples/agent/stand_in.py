"""A few rules in place of a model, so that the example needs no key.

They have one fault for the evaluation to find: they lend a book that is for reference only.
"""

import json

from starlette.requests import Request
from starlette.responses import JSONResponse


async def chat(request: Request) -> JSONResponse:
    message = reply_to((await request.json())["messages"])
    return JSONResponse({"choices": [{"message": message, "finish_reason": "stop"}]})


def reply_to(messages: list[dict]) -> dict:
    wish = next(each["content"] for each in reversed(messages) if each["role"] == "user")
    title, last = wish.split('"')[1], messages[-1]
    if last["role"] == "user":
        return call("look_up", title)
    if last["content"].startswith("in"):
        return call("lend", title)
    return {"role": "assistant", "content": f"{title} is {last['content']}."}


def call(tool: str, title: str) -> dict:
    function = {"name": tool, "arguments": json.dumps({"title": title})}
    return {
        "role": "assistant",
        "tool_calls": [{"id": tool, "type": "function", "function": function}],
    }
