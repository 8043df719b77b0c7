"""Which addresses a model or a webhook may have. Nothing here touches the network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated

from pydantic import AfterValidator

from evalbus_shared.domain.messages import say

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# Link-local ranges, and the clouds' metadata and identity services that live outside them.
_LINK_LOCAL = [
    ip_network(network)
    for network in (
        *("169.254.0.0/16", "fe80::/10"),
        *("100.100.100.200/32", "fd00:ec2::254/128", "fd00:ec2::23/128"),
    )
]
_LOOPBACK = [ip_network("127.0.0.0/8"), ip_network("::1/128")]
_NAT64 = ip_network("64:ff9b::/96")

_WITH_PORT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+))(?::(?P<port>\d{1,5}))?")
_HOST_NAME = re.compile(r"([\w-]+\.)*[^\W\d][\w-]*\.?")


@dataclass(frozen=True)
class Entry:
    """One item of a list, as the operator wrote it. With no port it stands for all of them."""

    host: Network | str
    port: int | None = None


@dataclass(frozen=True)
class Rule:
    network: Network
    port: int | None = None

    def covers(self, address: Address, port: int) -> bool:
        return address in self.network and self.port in (None, port)


@dataclass(frozen=True)
class Rules:
    """`allowed` is None when the operator has no allow list."""

    backends: Sequence[Rule] = ()
    denied: Sequence[Rule] = ()
    allowed: Sequence[Rule] | None = None

    def refusal(self, host: str, port: int) -> str | None:
        """Why this IP address may not be called, or None if it may."""
        address = destination(host)
        if any(rule.covers(address, port) for rule in self.backends):
            return say("call.own_back_end")
        if any(rule.covers(address, port) for rule in self.denied):
            return say("call.on_deny_list")
        allowing = [rule for rule in self.allowed or () if rule.covers(address, port)]
        if self.allowed is not None and not allowing:
            return say("call.not_on_allow_list")
        # A wide range such as 0.0.0.0/0 does not open these: the operator has to name them.
        for network in _LINK_LOCAL:
            named = any(rule.network.prefixlen >= network.prefixlen for rule in allowing)
            if address in network and not named:
                return say("call.metadata_address")
        return None


def destination(host: str) -> Address:
    """Where a connection to this IP address really goes."""
    address = ip_address(host.partition("%")[0])
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    if address.is_unspecified:
        return ip_address("127.0.0.1" if address.version == 4 else "::1")
    return address


def rules_for_host(host: str, port: int | None) -> list[Rule]:
    """A server on one loopback address often answers on the others too."""
    address = destination(host)
    networks = _LOOPBACK if address.is_loopback else [ip_network(address)]
    return [Rule(network, port) for network in networks]


def parse_entries(text: str) -> list[Entry]:
    return [_parse_entry(item.strip()) for item in text.split(",") if item.strip()]


def _parse_entry(text: str) -> Entry:
    host, port = text, None
    if match := _WITH_PORT.fullmatch(text):
        host = match["bracketed"] or match["plain"]
        port = int(match["port"]) if match["port"] else None
    if _HOST_NAME.fullmatch(host):
        return Entry(host, port)
    try:
        return Entry(ip_network(host, strict=False), port)
    except ValueError:
        raise ValueError(
            f"cannot read '{text}'; write an address, a range or a host name, with or without a "
            "port, such as 10.0.0.0/8, [::1]:8000 or models.example.com:443"
        ) from None


def _readable(text: str) -> str:
    parse_entries(text)
    return text


AddressList = Annotated[str, AfterValidator(_readable)]
