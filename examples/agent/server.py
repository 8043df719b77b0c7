"""A library's lending desk, as an MCP server. It also serves a stand-in model.

pip install mcp
python server.py [PORT]
"""

import sys
from dataclasses import dataclass, field

import stand_in
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

SHELF = {
    "Tide Tables": "in",
    "Night Trains": "in",
    "Bread by Hand": "in",
    "Small Gardens": "out",
    "County Atlas": "in, for reference only",
}


@dataclass
class Visit:
    """`loans` go by the number of their call, so one that is repeated after a crash counts once."""

    right_loans: list[str]
    loans: dict[int, str] = field(default_factory=dict)


server = MCPServer("lending desk", log_level="WARNING")
visits: dict[str, Visit] = {}


def session_of(context: Context) -> str:
    return context.request_context.meta["evalbus/session"]


@server.tool()
def reset(row: dict, context: Context) -> str:
    """Starts a visit. The model is not offered this tool."""
    visits[session_of(context)] = Visit(right_loans=row["loans"])
    return "ready"


@server.tool()
def look_up(title: str) -> str:
    """Says whether a book is in."""
    return SHELF.get(title, "not in the catalogue")


@server.tool()
def lend(title: str, context: Context) -> str:
    """Lends a book to the reader."""
    if not SHELF.get(title, "").startswith("in"):
        raise ToolError(f"{title} is not on the shelf")
    visits[session_of(context)].loans[context.request_context.meta["evalbus/call"]] = title
    return "lent for three weeks"


@server.tool()
def grade(messages: list[dict], context: Context) -> dict[str, float]:
    """Rewards a visit that ends with the right loans. The model is not offered this tool."""
    visit = visits[session_of(context)]
    return {"reward": float(sorted(visit.loans.values()) == sorted(visit.right_loans))}


if __name__ == "__main__":
    server.custom_route("/v1/chat/completions", methods=["POST"])(stand_in.chat)
    server.run("streamable-http", port=int(sys.argv[1]) if sys.argv[1:] else 9100)
