import json
import time
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from evalbus_shared.calling.failures import asked_wait
from evalbus_shared.calling.requests import build_request, request_url
from evalbus_shared.calling.streams import read_stream
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.samples import ChatMessage

MESSAGES = [ChatMessage(role="system", content="Be brief."), ChatMessage(role="user", content="Hi")]


def planned(protocol, **keys):
    return Endpoint(protocol=protocol, url="", model="m", credential="", pool="", **keys)


@pytest.mark.parametrize(
    ("protocol", "given_path", "called_path"),
    [
        ("openai", "/v1/", "/v1/chat/completions"),
        ("openai", "/v1/chat/completions", "/v1/chat/completions"),
        ("openai", "/a%2Fb?api-version=1", "/a%2Fb/chat/completions?api-version=1"),
        ("tgi", "", "/generate_stream"),
        ("tgi", "/generate", "/generate_stream"),
        ("custom", "/ask/?a=1", "/ask/?a=1"),
    ],
)
def test_the_protocols_path_is_added_once(protocol, given_path, called_path):
    url = request_url(planned(protocol, stream=True), URL(f"http://host{given_path}"))

    assert str(url) == f"http://host{called_path}"


def test_only_the_parameters_that_the_user_set_are_sent():
    body = build_request(planned("openai", params={"max_completion_tokens": 9}), MESSAGES, {})

    assert set(body) == {"model", "messages", "max_completion_tokens"}


def test_tgi_gets_one_text_and_none_of_the_values_that_it_refuses():
    params = {"temperature": 0.0, "top_p": 1, "top_k": 1, "max_tokens": 9}

    assert build_request(planned("tgi", params=params), MESSAGES, {}) == {
        "inputs": "Be brief.\n\nHi",
        "parameters": {"details": True, "return_full_text": False, "top_k": 1, "max_new_tokens": 9},
    }


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after-ms": "soon", "retry-after": "1.5"}, 1.5),
        ({"retry-after": "inf"}, 600),
        *(({"retry-after": text}, 0) for text in ("nan", "-4", "", "1 Jan 99999999 00:00 GMT")),
    ],
)
def test_the_wait_that_an_endpoint_asks_for(headers, seconds):
    assert asked_wait(headers) == seconds


def test_retry_after_may_be_a_date():
    assert 200 < asked_wait({"retry-after": formatdate(time.time() + 300, usegmt=True)}) <= 300


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text(), min_size=1), st.sampled_from(["\n", "\r", "\r\n"]), st.integers(1, 40))
async def test_a_stream_reads_the_same_wherever_it_is_cut(pieces, newline, size):
    lines = [": comment", ""]
    for piece in pieces:
        choices = json.dumps([{"delta": {"content": piece}}], ensure_ascii=False)
        lines += ["event: message", 'data: {"choices":', f"data:{choices}}}", ""]
    data = newline.join([*lines, "data: [DONE]"]).encode()

    async def chunks():
        for start in range(0, len(data), size):
            yield data[start : start + size]

    assert (await read_stream("openai", chunks())).value == "".join(pieces)
