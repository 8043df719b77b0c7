"""The figures of a task with `choices`, from the log-probability of each option."""

from evalbus_scorer.cases import Case
from evalbus_scorer.metrics.base import Figures
from evalbus_shared.contracts.outputs import LOGPROBS


def choice_figures(case: Case) -> Figures:
    """`accuracy_norm` divides by each option's length in characters. The first wins a tie."""
    options, logprobs = case.sample.choices, (case.captured or {})[LOGPROBS]
    assert isinstance(logprobs, list)
    plain = [each for each in logprobs if isinstance(each, int | float)]
    normalised = [each / len(option) for each, option in zip(plain, options, strict=True)]
    return {
        name: options[scores.index(max(scores))] == case.sample.reference
        for name, scores in (("accuracy", plain), ("accuracy_norm", normalised))
    }
