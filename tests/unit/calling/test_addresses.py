"""Nothing here connects to anything."""

import pytest
from pydantic import ValidationError

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.platform.process.address_rules import Rule, Rules, parse_entries, rules_for_host
from evalbus_shared.platform.process.settings import Settings
from evalbus_shared.platform.security.addresses import check_url


def listed(text):
    return [Rule(entry.host, entry.port) for entry in parse_entries(text)]


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "10.1.2.3", "192.168.0.9", "203.0.113.5"])
def test_loopback_private_and_public_addresses_are_allowed_by_default(host):
    assert Rules().refusal(host, 8000) is None


@pytest.mark.parametrize(
    "host", ["169.254.7.7", "::ffff:169.254.7.7", "64:ff9b::a9fe:707", "fe80::1%eth0"]
)
def test_link_local_addresses_are_denied_however_they_are_written(host):
    assert "link-local" in Rules().refusal(host, 80)


def test_only_naming_a_link_local_address_allows_it():
    assert Rules(allowed=listed("0.0.0.0/0")).refusal("169.254.7.7", 80)
    assert not Rules(allowed=listed("169.254.7.7")).refusal("169.254.7.7", 80)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "::ffff:7f00:1"])
def test_a_back_end_is_denied_by_host_and_port(host):
    rules = Rules(backends=rules_for_host("127.0.0.1", 4222), allowed=listed("127.0.0.0/8, ::1"))

    assert "back ends" in rules.refusal(host, 4222)
    assert rules.refusal(host, 8000) is None


def test_the_deny_list_wins_over_the_allow_list():
    rules = Rules(allowed=listed("10.0.0.0/8, [fd00::/8]:443"), denied=listed("10.0.5.0/24:22"))

    assert rules.refusal("10.0.5.1", 80) is rules.refusal("fd00::5", 443) is None
    assert "DENY" in rules.refusal("10.0.5.1", 22)
    assert "ALLOW" in rules.refusal("fd00::5", 80)
    assert "ALLOW" in Rules(allowed=[]).refusal("10.0.5.1", 80)


@pytest.mark.parametrize("text", ["10.0.0.0/40", "10.0.0.300", "http://host", "*.example.com"])
def test_a_list_that_cannot_be_read_is_refused_at_the_start(text):
    with pytest.raises(ValidationError, match="cannot read"):
        Settings(deny_addresses=text)


@pytest.mark.parametrize(
    "url",
    [
        *("", "localhost:8000", "ftp://localhost", "http://", "http://:80", "http://[::1"),
        *("http://localhost:99999", "http://localhost:0", "http://local host", "http://a\nb"),
    ],
)
async def test_a_url_that_is_not_whole_is_refused(url):
    with pytest.raises(InvalidInputError, match=r"^url: write a whole http or https URL"):
        await check_url(url, Settings(), "url")


async def test_the_back_ends_are_found_in_their_urls():
    settings = Settings(
        nats_url="nats://user:pass@127.0.0.1:5001, 127.0.0.1",
        mongo_url="mongodb://user:pass@127.0.0.1:5002,[::1]/db?replicaSet=a",
        s3_url="http://localhost:5003",
    )

    await check_url("http://localhost:5004/v1", settings, "url")
    for port in (5001, 4222, 5002, 27017, 5003):
        with pytest.raises(InvalidInputError, match="back ends"):
            await check_url(f"http://localhost:{port}/v1", settings, "url")
