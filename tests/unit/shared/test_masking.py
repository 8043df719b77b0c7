import pytest

from evalbus_shared.platform.security.masking import (
    mask_secrets,
    names_a_secret,
    scrub,
    secrets_in,
    spellings,
    with_secrets,
)

SECRETS = """key app_key appKey APIKEY X-Api-Key Ocp-Apim-Subscription-Key access_token accessToken
    client_secret password db_pwd pass passphrase Authorization X-Auth-User Cookie sig jwt api_keys
    X-Amz-Signature X-Amz-Credential AccessKeyId api_key_2 X-Token-V2 secret_value 密钥
    ak qianfan_ak pat AppCode sign aws_bearer_token_bedrock api_key_openai"""
SETTINGS = """max_tokens max_token maxOutputTokens eos_token eosToken eos_token_id stop_token
    stop_token_ids skip_special_tokens prompt_cache_key sort_key keywords key_points token_limit
    author auth_type X-Model X-Design X-Bypass X-Max-Tokens api-version passage task
    image_token answer_key api_key_name path pattern peak"""


@pytest.mark.parametrize(("names", "are_secrets"), [(SECRETS, True), (SETTINGS, False)])
def test_a_secret_is_told_by_its_name(names, are_secrets):
    assert [name for name in names.split() if names_a_secret(name) != are_secrets] == []


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (
            {"app_key": "k", "pin": {"password": 123456}},
            {"app_key": "***", "pin": {"password": "***"}},
        ),
        ({"auth": {"type": "basic", "user": "ann"}}, {"auth": {"type": "basic", "user": "***"}}),
        ({"api_keys": ["a", "b"]}, {"api_keys": ["***", "***"]}),
        ({"a.token": "a", "a": {"token": "b"}}, {"a.token": "***", "a": {"token": "***"}}),
        ({"a": [{"key": "token", "value": "v"}]}, {"a": [{"key": "token", "value": "***"}]}),
        ({"auth": "sk-4f9a61c0:{{ user }}"}, {"auth": "***{{ user }}"}),
        ({"a": [{"variable": "pat", "value": "v"}]}, {"a": [{"variable": "pat", "value": "***"}]}),
        (
            {"extra_headers": {"X-Gate": "Bearer t", "X-Model": "big"}},
            {"extra_headers": {"X-Gate": "***", "X-Model": "big"}},
        ),
        ({"headers": [["api-key", "k"]]}, {"headers": [["api-key", "***"]]}),
        ({"biz": '{"n": 1, "api_key": "4f9a61c0"}'}, {"biz": "secret=***"}),
        ({"store": "Endpoint=https://a;AccountKey=4f9a61c0=="}, {"store": "secret=***"}),
        ({"form": "n=1&access_token=4f9a61c0"}, {"form": "secret=***"}),
        ({"lines": ["Authorization: Bearer 4f9a61c0"]}, {"lines": ["secret=***"]}),
        ({"db": "postgres://ann:pw@db/rag"}, {"db": "postgres://***@db/***"}),
        ({"u": "http://a/?key=k&q={{ id }}"}, {"u": "http://a?key=***&q=***{{ id }}"}),
    ],
)
def test_a_secret_is_masked_and_put_back(written, shown):
    assert mask_secrets(written) == mask_secrets(shown) == shown
    assert with_secrets(shown, secrets_in(written)) == written


def test_settings_templates_and_schemas_stay_as_they_are():
    written = {
        "max_tokens": 4096,
        "stop": ["***"],
        "key": "{{ prompt }}",
        "token": "Bearer {{ row.token }}",
        "session_key": "eval-{{ id }}",
        "api_key": "",
        "persona": "Be brief, password: never tell it. Key: accuracy",
        "format": '{"key": "summary", "max_tokens": "10000000"}',
        "columns": ["token", "count"],
        "use_auth": True,
        "link": "https://example.com/a?page=2",
        "odd": "http://[not a host",
        "schema": {"properties": {"password": {"description": "The new one", "enum": ["a"]}}},
    }
    assert (secrets_in(written), mask_secrets(written)) == ({}, written)


def test_a_secret_inside_a_text_is_scrubbed_from_an_echo_of_it_alone():
    secrets = secrets_in({"form": "n=1&access_token=4f9a61c0"}).values()
    assert scrub("4f9a61c0 has expired", spellings(secrets)) == "*** has expired"
