"""The tools of an MCP server."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from pydantic import JsonValue

from evalbus_runner.tools import Toolbox, ToolRequest
from evalbus_runner.tools.mcp_client import McpClient, RpcError
from evalbus_shared.calling.credentials import RotatingCredential, Target
from evalbus_shared.calling.protocols import protocol_for
from evalbus_shared.calling.protocols.failures import CallError, Fault
from evalbus_shared.calling.protocols.loose_json import JsonObject, mapping, mappings, shallow
from evalbus_shared.calling.resources import Calling
from evalbus_shared.calling.session import CallFailedError
from evalbus_shared.domain.calling import ListTools, ToolListing
from evalbus_shared.domain.chat import Tool, ToolResult
from evalbus_shared.domain.endpoints import Credential, Endpoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import code_of, say
from evalbus_shared.domain.outputs import Failure
from evalbus_shared.domain.text.replies import as_text
from evalbus_shared.domain.text.tools import MAX_TOOLS, read_tools
from evalbus_shared.platform.security.crypto import unseal

# The one code of JSON-RPC that blames the call. Any other is the server's own failure.
_INVALID_PARAMS = -32602
_LONGEST_LISTING_SECONDS = 5
_TOO_LARGE = ToolResult(text="Error: the result is larger than 4 MiB.", is_error=True)


async def listing_of(calling: Calling, request: ListTools) -> ToolListing:
    server = request.server
    server.limits.timeout = min(server.limits.timeout, _LONGEST_LISTING_SECONDS)
    server.limits.retries = 0
    opened = unseal(calling.backends.settings, request.sealed_credential)
    protocol = protocol_for(server)
    target = Target.of(protocol, Credential.model_validate_json(opened))
    credential = RotatingCredential(calling.backends, protocol, target)
    try:
        async with _opened(calling, server, credential) as tools:
            return ToolListing(names=[tool.name for tool in await tools.list_tools()])
    except CallFailedError as error:
        return ToolListing(error=str(error.failure))


@asynccontextmanager
async def mcp_tools(calling: Calling, server: Endpoint) -> AsyncIterator["McpTools"]:
    credential = await RotatingCredential.fetched(calling.backends, protocol_for(server))
    async with _opened(calling, server, credential) as tools:
        yield tools


@asynccontextmanager
async def _opened(
    calling: Calling, server: Endpoint, credential: RotatingCredential
) -> AsyncIterator["McpTools"]:
    client = McpClient(calling.transport.session, credential, server.limits)
    try:
        yield McpTools(client, credential)
    finally:
        credential.close()
        await client.close()


class McpTools(Toolbox):
    """It lists the tools once. If that fails, so do all the samples of its step, and quickly."""

    has_effects = True

    def __init__(self, client: McpClient, credential: RotatingCredential) -> None:
        self._client = client
        self._credential = credential
        self._listing = asyncio.Lock()
        self._tools: dict[str, Tool] | Failure | None = None

    async def list_tools(self) -> list[Tool]:
        return list((await self._by_name()).values())

    async def call(self, request: ToolRequest) -> ToolResult:
        tool = (await self._by_name()).get(request.name)
        mirrored = dict(_headers_in(tool.parameters if tool else {}, request.arguments))
        params: JsonObject = {
            "name": request.name,
            "arguments": request.arguments,
            "_meta": {"evalbus/session": request.session, "evalbus/call": request.number},
        }
        try:
            mirrored["Mcp-Name"] = request.name
            return _as_result(await self._client.request("tools/call", params, mirrored))
        except RpcError as error:
            if error.code != _INVALID_PARAMS:
                cause = say("cause.rpc_error", code=as_text(error.code)[:20])
                fault = CallError(Fault.REFUSED, cause, str(error))
                raise CallFailedError(self._credential.target.failure(fault)) from None
            return ToolResult(text=self._credential.target.scrub(f"Error: {error}"), is_error=True)
        except CallError as error:
            if code_of(error.cause) == "cause.reply_too_large":
                return _TOO_LARGE
            raise CallFailedError(self._credential.target.failure(error)) from None

    async def _by_name(self) -> dict[str, Tool]:
        async with self._listing:
            if self._tools is None:
                self._tools = await self._fetch_tools()
        if isinstance(self._tools, Failure):
            raise CallFailedError(self._tools)
        return self._tools

    async def _fetch_tools(self) -> dict[str, Tool] | Failure:
        listed: list[JsonValue] = []
        params: JsonObject = {}
        try:
            for _ in range(MAX_TOOLS):
                page = await self._client.request("tools/list", params)
                # A server that means "no more" by an empty cursor gives its first page again.
                listed += [e for e in mappings(shallow(page.get("tools"))) if e not in listed]
                cursor = page.get("nextCursor")
                if cursor in (None, params.get("cursor")) or len(listed) > MAX_TOOLS:
                    break
                params = {"cursor": cursor}
            return {tool.name: tool for tool in read_tools(listed)}
        except (RpcError, InvalidInputError) as error:
            refusal = CallError(Fault.REFUSED, say("cause.cannot_list_tools"), str(error))
            return self._credential.target.failure(refusal)
        except CallError as error:
            return self._credential.target.failure(error)


def _as_result(result: JsonObject) -> ToolResult:
    if result.get("resultType") not in (None, "complete"):
        raise CallError(Fault.REFUSED, say("cause.wants_more_input"), say("call.no_more_input"))
    structured = shallow(result.get("structuredContent"))
    parts = mappings(result.get("content"))
    text = "\n".join(map(_in_words, parts)) if parts else as_text(structured)
    return ToolResult(text=text, is_error=result.get("isError") is True, structured=structured)


def _in_words(part: JsonObject) -> str:
    """An image or a sound leaves only a mark."""
    text = part.get("text", mapping(part.get("resource")).get("text", part.get("uri")))
    return text if isinstance(text, str) else f"[{as_text(part.get('type'))[:50]}]"


def _headers_in(schema: JsonObject, arguments: JsonValue) -> Iterator[tuple[str, JsonValue]]:
    """A schema can ask for an argument to be repeated as a header."""
    for name, its_schema in mapping(schema.get("properties")).items():
        value, header = mapping(arguments).get(name), mapping(its_schema).get("x-mcp-header")
        if isinstance(value, dict):
            yield from _headers_in(mapping(its_schema), value)
        elif header and isinstance(value, str | int):
            yield f"Mcp-Param-{header}", value
