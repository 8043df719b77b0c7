"""The report's own words, in English and Chinese."""

import tomllib
from functools import cache
from importlib.resources import files

from evalbus_shared.specs.judging import Language


def say(language: Language, phrase: str, /, **values: object) -> str:
    english, chinese = _phrases()[phrase]
    return (chinese if language == "zh" else english).format(**values)


@cache
def _phrases() -> dict[str, list[str]]:
    return tomllib.loads((files(__package__) / "words.toml").read_text(encoding="utf-8"))
