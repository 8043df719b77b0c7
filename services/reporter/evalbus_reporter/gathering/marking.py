"""Which answers count as wrong, and on which samples the models disagree."""

from collections import defaultdict

from evalbus_reporter.gathering.task_figures import FigureKey
from evalbus_shared.contracts.plan import FigureInfo
from evalbus_shared.contracts.report import SampleResult
from evalbus_shared.results.figures import ends_of

# Shares of the figure's scale: one point in five is a disagreement.
_WRONG_BELOW = 0.5
_DISAGREEING_FROM = 0.25


def mark_samples(samples: list[SampleResult], lead: FigureKey, info: FigureInfo) -> None:
    worst, best = ends_of(info)
    for sample in samples:
        for answer in sample.answers:
            score = answer.scores.get(lead.group, {}).get(lead.name)
            answer.wrong = score is not None and (score - worst) / (best - worst) < _WRONG_BELOW
        if len(sample.answers) > 1:
            has_winner = any(match.winner in ("a", "b") for match in sample.matches)
            is_spread = spread(sample, lead) >= _DISAGREEING_FROM * abs(best - worst)
            sample.disagreeing = has_winner or is_spread


def model_scores(sample: SampleResult, figure: FigureKey) -> dict[str, float]:
    """Each model's mean over its scored repeats."""
    scores: dict[str, list[float]] = defaultdict(list)
    for answer in sample.answers:
        if (score := answer.scores.get(figure.group, {}).get(figure.name)) is not None:
            scores[answer.model].append(score)
    return {model: sum(repeats) / len(repeats) for model, repeats in scores.items()}


def spread(sample: SampleResult, figure: FigureKey) -> float:
    scores = model_scores(sample, figure).values()
    return max(scores) - min(scores) if scores else 0
