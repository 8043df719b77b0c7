"""When marks are valid, when a case is done, and when reviewers disagree."""

from collections.abc import Iterable, Mapping, Sequence

from evalbus_review.state import Sheet
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.revisions import check_revision, revision_of
from evalbus_shared.domain.specs.base import Spec, suggest
from evalbus_shared.domain.specs.judging import ReviewCriterion
from evalbus_shared.domain.specs.review import MarksSpec, RatingSpec

_DISPUTED_SHARE_OF_SCALE = 0.25


def check_save(seen: str | None, stored: Spec, given: Spec) -> None:
    """A save that changes nothing passes, so one whose reply was lost can be sent again."""
    spec = type(stored)
    if revision_of(given, spec) != revision_of(stored, spec):
        check_revision(seen, stored, spec)


def check_ratings(
    ratings: Mapping[str, RatingSpec], texts: Mapping[str, str], criteria: Sequence[ReviewCriterion]
) -> None:
    """`ratings` and `texts` are both by label."""
    for label, rating in ratings.items():
        place = f"ratings.{label}"
        if label not in texts:
            raise InvalidInputError(say("review.no_such_answer", hint=suggest(label, texts)), place)
        _check_scores(rating.scores, criteria, place)
        for number, highlight in enumerate(rating.highlights):
            if highlight.end > len(texts[label]):
                cause = say("review.past_the_end", length=len(texts[label]))
                raise InvalidInputError(cause, f"{place}.highlights[{number}].end")


def _check_scores(
    scores: Mapping[str, float], criteria: Sequence[ReviewCriterion], place: str
) -> None:
    scales = {criterion.name: criterion.scale for criterion in criteria}
    for name, score in scores.items():
        field = f"{place}.scores.{name}"
        if name not in scales:
            raise InvalidInputError(
                say("review.no_such_criterion", hint=suggest(name, scales)), field
            )
        low, high = scales[name]
        if not low <= score <= high:
            raise InvalidInputError(say("review.off_the_scale", low=low, high=high), field)


def is_done(marks: MarksSpec, models: Iterable[str], criteria: Sequence[ReviewCriterion]) -> bool:
    """Void, or scored on every criterion for each of the models that answered."""
    return marks.void or all(
        model in marks.ratings and criterion.name in marks.ratings[model].scores
        for model in models
        for criterion in criteria
    )


def is_disputed(sheets: Sequence[Sheet], criteria: Sequence[ReviewCriterion]) -> bool:
    """Some reviewers voided the case and others did not, or two of their scores are far apart."""
    voids = [sheet.marks.void for sheet in sheets]
    if any(voids):
        return not all(voids)
    ratings = [sheet.marks.ratings for sheet in sheets]
    return any(
        _far_apart([rating[model].scores[criterion.name] for rating in ratings], criterion)
        for model in ratings[0]
        for criterion in criteria
    )


def _far_apart(scores: Sequence[float], criterion: ReviewCriterion) -> bool:
    low, high = criterion.scale
    return max(scores) - min(scores) > (high - low) * _DISPUTED_SHARE_OF_SCALE
