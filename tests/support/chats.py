"""Messages, tools and images for tests of what is sent."""

from base64 import b64decode, b64encode

from evalbus_shared.domain.chat import PROVIDER_STATE, ChatMessage

PNG = b64decode(  # one pixel
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Now.", "parameters": CITY},
    },
    {"type": "function", "function": {"name": "clock", "parameters": {"type": "object"}}},
]
CALLS = [("weather", {"city": "北京"}), ("weather", {"city": "Oslo"}), ("clock", {})]


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def user(content):
    return ChatMessage(role="user", content=content)


def about(image, text="What is this?"):
    parts = [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": image}}]
    return user(parts)


def tool_results(reply):
    return [
        ChatMessage(role="tool", tool_call_id=call.id, content=f"result of {call.function.name}")
        for call in reply.tool_calls
    ]


IMAGE = data_url(PNG)
WITH_AN_IMAGE = about(IMAGE)


def as_message(reply):
    """The reply as a turn of the conversation that goes on from it."""
    more = {}
    if reply.tool_calls:
        more["tool_calls"] = [call.model_dump() for call in reply.tool_calls]
    if reply.provider_state:
        more[PROVIDER_STATE] = reply.provider_state
    return ChatMessage(role="assistant", content=reply.text, **more)
