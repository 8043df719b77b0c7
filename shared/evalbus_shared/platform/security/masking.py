"""What is a secret, and how one is shown. A URL can carry one, and so can `params` or a `body`."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from pydantic import JsonValue

from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.specs.evals import EvalSpec
from evalbus_shared.domain.specs.models import ModelSpec
from evalbus_shared.domain.specs.tasks import TaskSpec, inline_models

MASK = "***"

_PUBLIC_QUERY_KEYS = ("api-version",)
_QUERY_SETTINGS = (
    "v",
    "version",
    "api_version",
    "model",
    "deployment",
    "region",
    "format",
    "stream",
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
# These match a name's words, in lower case and joined by underscores.
_NAME_OF_A_SECRET = re.compile(
    r"""
    (   key | token | secrets? | pass(word|wd|phrase|code) | signature | credentials? | cookies?
      | auth(entication|ori[sz]ation)?
      | (api|app|access|secret)_?(keys|tokens) | connection_?string
      | (^|_)(pass|pwd|sig|sign|jwt|bearer|ak|sk|pat|app_?code)
      | 密钥 | 密码 | 令牌
    )
    (_(id|v|value|string|b|base|hex|header|data|info|primary|secondary|prod|dev|old|new))*$
    | (^|_)(auth|bearer_token|api_key|access_token)_(?!(name|url|env|file|path|type|prefix)$)
    """,
    re.VERBOSE,
)
_NAME_OF_A_SETTING = re.compile(
    r"""
    (^|_)
    (   (bos|eos|eot|pad|sep|cls|unk|mask|start|stop|end|max|min|new|per|output)_token(_id)?
      | (image|audio|video|think)_token(_id)?
      | (answer|cache|sort|partition|routing|idempotency|input|output|memory|model|prompt)_key
      | auth_(type|method|mode|scheme)
    )$
    """,
    re.VERBOSE,
)

_SAYS_WHICH_KIND = ("type", "method", "mode", "scheme")
_TEMPLATE_TAG = re.compile(r"(\{\{.{0,1000}?\}\}|\{%.{0,1000}?%\})", re.DOTALL)
_LIKE_A_KEY = re.compile(r"(?<!\S)(?:(?=\S*\d)\S{8,}|\S{16,})")
_URL = re.compile(r"[a-z][a-z0-9+]{1,20}://[^\s\[\]]+", re.ASCII)
_CREDENTIALS = re.compile(r"(?i:bearer|basic|token) \S+")
# As in JSON, a form, a connection string or a header's line.
_NAMED_VALUE = re.compile(
    r"""(?:\A|[{,;&])\s{0,20}["']?([\w-]{1,60})["']?\s?[:=]\s?["']?"""
    r"""(?:(?i:bearer|basic) )?([^\s"',;&{}]+|\$\{\w+\})(?=["',;&}]|\Z)"""
)
# A text that held a secret must be known again by its mask, under whatever name it is.
_MASK_OF_A_TEXT = f"secret={MASK}"
_SHORTEST_SECRET = 4

Values = dict[str, JsonValue]
Secret = str | int
# By place, such as `params.app_key` or `body.auth.0.token`.
Secrets = dict[str, Secret]


def names_a_secret(name: str) -> bool:
    """For a header, a query's parameter, or a key of `params` or `body`, in any spelling."""
    words = "_".join(_WORD.findall(name)).lower()
    return bool(_NAME_OF_A_SECRET.search(words)) and not _NAME_OF_A_SETTING.search(words)


def mask_url(url: str) -> str:
    """As plans have it. Two URLs with one mask are one address, whatever their queries hold."""
    return _masked(url, lambda key, value: False)


def shown_url(url: str) -> str:
    """As its owner reads it back: with the values that cannot be a secret, such as `v=2`."""
    return _masked(url, _is_a_setting)


def is_mask_of(given: str, url: str) -> bool:
    return given in (mask_url(url), shown_url(url))


def _is_a_setting(key: str, value: str) -> bool:
    if key.lower() in _QUERY_SETTINGS:
        return True
    return len(value) < _SHORTEST_SECRET and not names_a_secret(unquote(key))


def _masked(url: str, is_public: Callable[[str, str], bool]) -> str:
    def masked(parameter: str) -> str:
        key, equals, value = parameter.partition("=")
        if key in _PUBLIC_QUERY_KEYS or (equals and is_public(key, value)):
            return parameter
        return f"{key}={MASK}" if equals else MASK

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    query = "&".join(map(masked, parts.query.split("&"))) if parts.query else ""
    return parts._replace(netloc=f"{MASK}@{host}" if login else host, query=query).geturl()


def mask_url_and_path(url: str) -> str:
    """For a URL that may itself be the secret, as a Slack webhook's is."""
    parts = urlsplit(mask_url(url))
    return parts._replace(path=parts.path.strip("/") and f"/{MASK}", fragment="").geturl()


def mask_of(secret: Secret) -> str:
    """A template keeps its tags, since a run is checked for the variables that it uses."""
    start, *rest = _TEMPLATE_TAG.split(str(secret))
    rest[1::2] = [_LIKE_A_KEY.sub(MASK, literal) for literal in rest[1::2]]
    if _is_url_with_secret(start):
        return mask_url_and_path(start) + "".join(rest)
    if rest:
        return _LIKE_A_KEY.sub(MASK, start) + "".join(rest)
    return _MASK_OF_A_TEXT if _secrets_inside(start) else MASK


def is_masked(secret: Secret) -> bool:
    return MASK in str(secret) and secret == mask_of(secret)


def mask_secrets(values: Values) -> Values:
    return replace_secrets(values, lambda place, secret: mask_of(secret))


def secrets_in(values: Values) -> Secrets:
    """Those that are masked already are found too."""
    found: Secrets = {}
    replace_secrets(values, found.setdefault)
    return found


def with_secrets(masked: Values, secrets: Mapping[str, Secret]) -> Values:
    """A key whose secret has been removed is left out."""
    return replace_secrets(masked, lambda place, mask: secrets.get(place))


def replace_secrets(values: Values, replacement: Callable[[str, Secret], Secret | None]) -> Values:
    """`replacement` gets each secret's place and value. If it gives None, the key is left out."""

    def replaced(node: JsonValue, path: tuple[str, ...], is_named: bool) -> JsonValue:
        kept = {}
        for name, value, names_it in _children(node, path, is_named):
            here = (*path, name)
            if isinstance(value, dict | list):
                kept[name] = replaced(value, here, names_it)
            elif not (isinstance(value, Secret) and _is_secret(name, value, names_it)):
                kept[name] = value
            elif (new := replacement(_place(here), value)) is not None:
                kept[name] = new
        return kept if isinstance(node, dict) else list(kept.values())

    return cast(Values, replaced(values, (), False))


def setting_as_tree(key: str, value: JsonValue) -> Values:
    """A value of `vary`, in the place where its key puts it. Only two such places have secrets."""
    root, *names = key.split(".")
    for name in reversed(names):
        value = {name: value}
    return {root: value} if root in ("params", "body") else {}


def mask_setting(key: str, value: JsonValue) -> JsonValue:
    return replace_in_setting(key, value, lambda place, secret: mask_of(secret))


def replace_in_setting(
    key: str, value: JsonValue, replacement: Callable[[str, Secret], Secret]
) -> JsonValue:
    if not (tree := setting_as_tree(key, value)):
        return value
    node: Any = replace_secrets(tree, replacement)
    for name in key.split("."):
        node = node[name]
    return cast(JsonValue, node)


def mask_spec(spec: EvalSpec) -> EvalSpec:
    """A copy, with the secrets of every `params`, `body` and `vary` masked."""
    masked = spec.model_copy(deep=True)
    mask_tasks(masked.tasks)
    for model in masked.models:
        if isinstance(model, ModelSpec):
            mask_in_body(model)
            for key, values in model.vary.items():
                values[:] = [mask_setting(key, value) for value in values]
    return masked


def mask_tasks(tasks: list[TaskSpec]) -> None:
    for task in tasks:
        task.params = mask_secrets(task.params)
    for model in inline_models(tasks):
        mask_in_body(model)


def mask_in_body(model: ModelSpec | Endpoint) -> None:
    model.params = mask_secrets(model.params)
    model.body = mask_secrets({"body": model.body})["body"]


def spellings(secrets: Iterable[Secret]) -> list[str]:
    """The ways in which an endpoint may echo them, longest first as one may contain another."""
    texts = set()
    for secret in map(str, secrets):
        # An echo may have only the token of "Bearer TOKEN", or what a template was filled into.
        literals = " ".join(_TEMPLATE_TAG.split(secret)[::2])
        texts |= {secret.strip(), *literals.split()[1:], *_LIKE_A_KEY.findall(literals)}
        texts.update(_secrets_inside(literals))
    found = {
        spelling
        for text in texts
        if len(text) >= _SHORTEST_SECRET
        for spelling in (text, quote(text, safe=""), quote_plus(text), json.dumps(text)[1:-1])
    }
    return sorted(found, key=lambda spelling: (-len(spelling), spelling))


def scrub(text: str, spelled: Iterable[str]) -> str:
    for spelling in spelled:
        text = text.replace(spelling, MASK)
    return text


def _children(
    node: JsonValue, path: tuple[str, ...], is_named: bool
) -> Iterator[tuple[str, JsonValue, bool]]:
    """Each with whether it is named as a secret. All that is under `auth`, say, is."""
    if isinstance(node, list):
        is_a_pair = len(node) == 2 and _is_of_headers(path[:-1]) and names_a_secret(str(node[0]))
        for number, item in enumerate(node):
            yield str(number), item, is_named or (is_a_pair and number == 1)
    elif isinstance(node, dict):
        is_in_a_schema = is_named and path[-2:-1] in (("properties",), ("$defs",))
        label = _label_of_a_secret(node) if path and path[-1].isdecimal() else None
        for name, value in node.items():
            is_inherited = is_named and not is_in_a_schema and name not in _SAYS_WHICH_KIND
            is_labelled = label is not None and name == "value"
            is_a_login = _is_of_headers(path) and (
                value == MASK or _CREDENTIALS.fullmatch(str(value)) is not None
            )
            names_it = is_inherited or is_labelled or is_a_login or names_a_secret(name)
            yield name, value, names_it and name != label


def _is_of_headers(path: tuple[str, ...]) -> bool:
    return bool(path) and path[-1].lower().endswith("headers")


def _label_of_a_secret(item: Values) -> str | None:
    """Some services take a list of pairs, such as {name: api_key, value: ...}."""
    labels = (key for key in ("name", "key", "variable") if "value" in item and key in item)
    return next((key for key in labels if names_a_secret(str(item[key]))), None)


def _is_secret(name: str, value: Secret, is_named: bool) -> bool:
    if isinstance(value, int):
        counts_tokens = "token" in name.lower()
        return names_a_secret(name) and value >= 10 ** (_SHORTEST_SECRET - 1) and not counts_tokens
    if _TEMPLATE_TAG.search(value):
        is_url = _is_url_with_secret(_TEMPLATE_TAG.split(value)[0])
        return (is_named or is_url) and MASK in mask_of(value)
    return bool(value) and (is_named or _is_url_with_secret(value) or bool(_secrets_inside(value)))


def _secrets_inside(text: str) -> list[str]:
    """Those that a text has under a secret's name, such as `region=eu&token=4f9a61c0`."""
    return [
        value
        for name, value in _NAMED_VALUE.findall(text)
        if names_a_secret(name) and (value.startswith((MASK, "${")) or _LIKE_A_KEY.match(value))
    ]


def _is_url_with_secret(text: str) -> bool:
    if not (text.isascii() and _URL.fullmatch(text)):
        return False
    url = urlsplit(text)
    return "@" in url.netloc or any(names_a_secret(name) for name, _ in parse_qsl(url.query))


def _place(path: tuple[str, ...]) -> str:
    return ".".join(name.replace(".", "\\.") for name in path)
