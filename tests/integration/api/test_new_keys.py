"""A run whose inline model or judge was refused goes on with new keys."""

import pytest

from tests.support.api import offline_spec, problem_of, stored_bytes
from tests.support.fake_protocols import Fail


@pytest.fixture
async def refused(api, endpoint):
    def script(call):
        return (
            "[[5]]" if call.headers["Authorization"] == f"Bearer good-{call.model}" else Fail(401)
        )

    endpoint.script = script
    await api.upload()
    await api.ok("POST", "models", endpoint.model("known", api_key="good-known"))
    model = endpoint.model("m", api_key="bad", headers={"X-Team": "support"})
    judge = {"model": endpoint.model("j", api_key="bad")}
    return await api.run(offline_spec({"judge": judge}, models=[model, "known"]), until="failed")


@pytest.mark.parametrize("action", ["retry", "resume"])
async def test_it_goes_on_with_the_new_keys_and_the_other_secrets(api, endpoint, refused, action):
    keys = {"models": {"m": {"api_key": "good-m"}}, "judges": {"sums": {"api_key": "good-j"}}}

    await api.follow(await api.ok("POST", f"runs/{refused}/{action}", {"credentials": keys}))

    assert {call.headers["X-Team"] for call in endpoint.calls if call.model == "m"} == {"support"}
    assert b"good-m" not in stored_bytes(api.platform)


async def test_keys_fit_only_the_runs_own_models_at_their_own_url(api, endpoint, refused):
    mistakes = {
        "credentials.models.m.url": {"m": {"url": endpoint.url() + "/elsewhere"}},
        "credentials.models.m.api_key": {"m": {"api_key": "two\nlines"}},
        "credentials.models.known": {"known": {"api_key": "k"}},
        "credentials.models.absent": {"absent": {"api_key": "k"}},
    }
    for field, models in mistakes.items():
        response = await api.post(f"runs/{refused}/retry", json={"credentials": {"models": models}})
        assert problem_of(response) == (422, field)
