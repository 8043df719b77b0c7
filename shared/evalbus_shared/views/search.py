"""What a search for text finds in a sample."""

import re
from collections.abc import Iterable, Iterator

from pydantic import JsonValue
from pydantic_core import to_json

from evalbus_shared.domain.chat import SYSTEM_ROLES
from evalbus_shared.domain.sample_lines import Question, ScoredAnswer, StoredAnswer, StoredSample
from evalbus_shared.domain.text.dialogue import lines_of

_SPACES = re.compile(r"\s+")


class Search:
    """Letter case does not count, and a space stands for any spaces and line breaks."""

    def __init__(self, text: str) -> None:
        self._phrase = _folded(text)
        self._words_in_json = [to_json(word).decode()[1:-1] for word in self._phrase.split()]

    def may_find(self, stored: bytes) -> bool:
        """In a sample's JSON. This is far quicker than parsing it."""
        if b"\\u" in stored:
            return True
        text = stored.decode().casefold()
        return all(word in text for word in self._words_in_json)

    def finds(
        self, sample: Question | StoredSample, answers: Iterable[StoredAnswer | ScoredAnswer] = ()
    ) -> bool:
        """By its whole id, by its input, or by one of these answers."""
        if _folded(sample.id) == self._phrase.strip() or self._is_in(sample.input):
            return True
        return any(self.finds_answer(answer) for answer in answers)

    def finds_answer(self, answer: StoredAnswer | ScoredAnswer) -> bool:
        return any(self._is_in(text) for text in _texts_of(answer))

    def _is_in(self, value: JsonValue) -> bool:
        """Keys are not searched, and of a chat message only its words are."""
        if isinstance(value, dict) and {"role", "content"} <= value.keys():
            value = value["content"]
            if isinstance(value, list):
                value = [part.get("text") if isinstance(part, dict) else part for part in value]
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list):
            return any(self._is_in(each) for each in value)
        if value is None:
            return False
        return self._phrase in _folded(value if isinstance(value, str) else to_json(value).decode())


def _folded(text: str) -> str:
    return _SPACES.sub(" ", text.casefold())


def _texts_of(answer: StoredAnswer | ScoredAnswer) -> Iterator[JsonValue]:
    """A system message is left out, since most samples share theirs."""
    yield from (answer.answer, answer.text, answer.reasoning)
    for line in lines_of(answer.transcript or []):
        if line.role not in SYSTEM_ROLES:
            yield from (line.text, line.reasoning)
            for call in line.tool_calls:
                yield from (call.name, call.arguments)
