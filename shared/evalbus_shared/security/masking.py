"""How a secret is shown. A URL can carry one in its login or its query."""

from urllib.parse import urlsplit

MASK = "***"

_PUBLIC_QUERY_KEYS = ("api-version",)


def mask_url(url: str) -> str:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    query = "&".join(map(_mask_parameter, parts.query.split("&"))) if parts.query else ""
    return parts._replace(netloc=f"{MASK}@{host}" if login else host, query=query).geturl()


def _mask_parameter(parameter: str) -> str:
    key, equals, _ = parameter.partition("=")
    if key in _PUBLIC_QUERY_KEYS:
        return parameter
    return f"{key}={MASK}" if equals else MASK
