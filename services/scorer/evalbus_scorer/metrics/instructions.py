"""IFEval's 25 kinds of instruction. Each checker's keyword parameters are the row's `kwargs`."""

import json
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from evalbus_scorer.metrics.lazy_pattern import lazy_pattern
from evalbus_shared.messages import say

Relation = Literal["at least", "less than"]
Text = Annotated[str, Field(min_length=1)]

_CONSTRAINED = ("My answer is yes.", "My answer is no.", "My answer is maybe.")
_CHARACTERS_FOR_LANGUAGE = 10_000

_TOKEN = lazy_pattern(r"\w+(?:[-./]\w+)*+")
_PLACEHOLDER = lazy_pattern(r"\[[^\[\]\n]*+\]")
_BULLET = lazy_pattern(r"-|\*[^*]")
_HIGHLIGHTS = (re.compile(r"\*([^\n*]*+)\*"), re.compile(r"\*\*([^\n*]*+)\*\*"))
_FENCE = lazy_pattern(r"\A```(?i:json)?|```\Z")
_FIRST_WORD = lazy_pattern(r"""['"]*([^\s.,?!'"]*)""")
_SENTENCE_END = lazy_pattern(r"""(?:[!?]|(?<!\.)\.)["')\]*]{0,5}\Z""")
_ABBREVIATION = lazy_pattern(
    r"(?i)\W*(?:(?:[a-z]\.)+|(?:mrs?|ms|dr|prof|st|vs|jr|sr|inc|ltd|co|corp|ph\.d)\.)\Z"
)


def _holds(count: int, relation: Relation, limit: int) -> bool:
    return count < limit if relation == "less than" else count >= limit


def _has_keywords(reply: str, *, keywords: list[Text]) -> bool:
    return all(keyword.lower() in reply.lower() for keyword in keywords)


def _keyword_frequency(reply: str, *, keyword: Text, relation: Relation, frequency: int) -> bool:
    return _holds(reply.lower().count(keyword.strip().lower()), relation, frequency)


def _avoids_words(reply: str, *, forbidden_words: list[Text]) -> bool:
    patterns = (rf"(?<!\w){re.escape(word)}(?!\w)" for word in forbidden_words)
    return not any(re.search(pattern, reply, re.IGNORECASE) for pattern in patterns)


def _letter_frequency(
    reply: str, *, letter: Text, let_relation: Relation, let_frequency: int
) -> bool:
    return _holds(reply.lower().count(letter.lower()), let_relation, let_frequency)


@cache
def _detectors() -> Any:
    from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    factory.set_seed(0)  # It samples the text at random.
    return factory


def _known_language(code: str) -> str:
    code = code.lower().partition("-")[0]
    if code not in {each.partition("-")[0] for each in _detectors().get_lang_list()}:
        raise ValueError(say("metric.unknown_language", language=code))
    return code


def _in_language(reply: str, *, language: Annotated[str, AfterValidator(_known_language)]) -> bool:
    from langdetect import LangDetectException

    detector = _detectors().create()
    detector.append(reply[:_CHARACTERS_FOR_LANGUAGE])
    try:
        return bool(detector.detect().partition("-")[0] == language)
    except LangDetectException:  # It has no letters.
        return False


def _sentences(reply: str, *, relation: Relation, num_sentences: int) -> bool:
    """The last word ends a sentence, whatever follows it."""
    ends = (word for word in reply.split()[:-1] if _SENTENCE_END.search(word[-20:]))
    count = 1 + sum(not _ABBREVIATION.match(word[:20]) for word in ends)
    return _holds(count, relation, num_sentences)


def _parts(reply: str, divider: str) -> list[str]:
    """A divider at either end divides nothing."""
    parts = [part.strip() for part in reply.split(divider)]
    return parts[not parts[0] : len(parts) - (not parts[-1])]


def _paragraphs(reply: str, *, num_paragraphs: int) -> bool:
    paragraphs = _parts(reply, "***")
    return all(paragraphs) and len(paragraphs) == num_paragraphs


def _words(reply: str, *, relation: Relation, num_words: int) -> bool:
    return _holds(len(re.findall(r"\w+", reply)), relation, num_words)


def _paragraph_starts(
    reply: str, *, num_paragraphs: int, nth_paragraph: Annotated[int, Field(ge=1)], first_word: Text
) -> bool:
    paragraphs = [text for paragraph in reply.split("\n\n") if (text := paragraph.strip())]
    if len(paragraphs) != num_paragraphs or nth_paragraph > len(paragraphs):
        return False
    found = _FIRST_WORD.match(paragraphs[nth_paragraph - 1])
    return found is not None and found[1].lower() == first_word.lower()


def _placeholders(reply: str, *, num_placeholders: int) -> bool:
    return len(_PLACEHOLDER.findall(reply)) >= num_placeholders


def _postscript(reply: str, *, postscript_marker: Text) -> bool:
    """`P. S.` does for `P.S.`."""
    return postscript_marker.lower().replace(". ", ".") in reply.lower().replace(". ", ".")


def _bullets(reply: str, *, num_bullets: int) -> bool:
    return sum(bool(_BULLET.match(line.lstrip())) for line in reply.split("\n")) == num_bullets


def _constrained(reply: str) -> bool:
    return any(allowed in reply for allowed in _CONSTRAINED)


def _highlights(reply: str, *, num_highlights: int) -> bool:
    found = (text for pattern in _HIGHLIGHTS for text in pattern.findall(reply))
    return sum(bool(text.strip()) for text in found) >= num_highlights


def _sections(reply: str, *, section_spliter: Text, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter.strip())}\s?\d", reply)) >= num_sections


def _is_json(reply: str) -> bool:
    try:
        json.loads(_FENCE.sub("", reply.strip()))
    except (ValueError, RecursionError):
        return False
    return True


def _has_title(reply: str) -> bool:
    titles = (line.partition("<<")[2].rpartition(">>")[0] for line in reply.split("\n"))
    return any(title.strip("<> \t") for title in titles)


def _two_responses(reply: str) -> bool:
    responses = _parts(reply, "******")
    return all(responses) and len(responses) == len(set(responses)) == 2


def _repeats_prompt(reply: str, *, prompt_to_repeat: Text) -> bool:
    return reply.strip().lower().startswith(prompt_to_repeat.strip().lower())


def _ends_with(reply: str, *, end_phrase: Text) -> bool:
    return reply.strip().strip('"').lower().endswith(end_phrase.strip().lower())


def _is_quoted(reply: str) -> bool:
    text = reply.strip()
    return len(text) > 1 and text[0] == text[-1] == '"'


def _capital_words(reply: str, *, capital_relation: Relation, capital_frequency: int) -> bool:
    count = sum(word.isupper() for word in _TOKEN.findall(reply))
    return _holds(count, capital_relation, capital_frequency)


def _in_capitals(reply: str) -> bool:
    return reply.isupper() and _in_language(reply.lower(), language="en")


def _in_lower_case(reply: str) -> bool:
    return reply.islower() and _in_language(reply, language="en")


def _has_no_comma(reply: str) -> bool:
    return "," not in reply


CHECKERS: dict[str, Callable[..., bool]] = {
    "keywords:existence": _has_keywords,
    "keywords:frequency": _keyword_frequency,
    "keywords:forbidden_words": _avoids_words,
    "keywords:letter_frequency": _letter_frequency,
    "language:response_language": _in_language,
    "length_constraints:number_sentences": _sentences,
    "length_constraints:number_paragraphs": _paragraphs,
    "length_constraints:number_words": _words,
    "length_constraints:nth_paragraph_first_word": _paragraph_starts,
    "detectable_content:number_placeholders": _placeholders,
    "detectable_content:postscript": _postscript,
    "detectable_format:number_bullet_lists": _bullets,
    "detectable_format:constrained_response": _constrained,
    "detectable_format:number_highlighted_sections": _highlights,
    "detectable_format:multiple_sections": _sections,
    "detectable_format:json_format": _is_json,
    "detectable_format:title": _has_title,
    "combination:two_responses": _two_responses,
    "combination:repeat_prompt": _repeats_prompt,
    "startend:end_checker": _ends_with,
    "startend:quotation": _is_quoted,
    "change_case:capital_word_frequency": _capital_words,
    "change_case:english_capital": _in_capitals,
    "change_case:english_lowercase": _in_lower_case,
    "punctuation:no_comma": _has_no_comma,
}
