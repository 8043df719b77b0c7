"""The protocols in which a model can be called. A new one is a module and a line of `PROTOCOLS`."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class Listing(NamedTuple):
    """`code` is a class in `evalbus_shared.protocols`. Older formats than `format` lack it."""

    title: str
    code: str
    format: int


PROTOCOLS = {
    "openai": Listing("OpenAI Chat Completions", "openai_chat:OpenAiChat", format=1),
    "responses": Listing("OpenAI Responses", "openai_responses:OpenAiResponses", format=2),
    "completions": Listing("OpenAI Completions", "completions:Completions", format=2),
    "anthropic": Listing("Anthropic Messages", "anthropic:Anthropic", format=2),
    "gemini": Listing("Google Gemini", "gemini:Gemini", format=2),
    "embeddings": Listing("OpenAI Embeddings", "embeddings:Embeddings", format=2),
    "tgi": Listing("Text Generation Inference", "tgi:Tgi", format=1),
    "custom": Listing("Custom HTTP", "custom:Custom", format=1),
}

PROTOCOL_FORMATS = {name: listing.format for name, listing in PROTOCOLS.items()}

if TYPE_CHECKING:  # A type checker cannot read a Literal out of a table.
    CalledProtocol = str
    AnyProtocol = str
else:
    CalledProtocol = Literal[*PROTOCOLS]
    AnyProtocol = Literal[*PROTOCOLS, "offline"]
