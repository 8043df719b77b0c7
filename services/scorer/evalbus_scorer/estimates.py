"""What a run's calls would come to. No tokenizer is at hand, so tokens are guessed from length."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from evalbus_scorer.prepare.fields import cell_at, input_text
from evalbus_shared.contracts.plan import Endpoint, Plan, PlannedModel, PlannedTask
from evalbus_shared.contracts.previews import Estimate, ModelEstimate
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.protocols import protocol_for
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.text.prompting import render_messages
from evalbus_shared.text.replies import as_text
from evalbus_shared.text.tokens import TOKENS_PER_IMAGE, estimated_tokens

_USUAL_REPLY_TOKENS = 300
_JUDGE_FORMAT_TOKENS = 120  # the instructions around a rubric
_JUDGE = None  # its key in a tally, which no model's name can be

ASSUMPTIONS = [
    f"A token is taken as four bytes of UTF-8 text, and an image as {TOKENS_PER_IMAGE:,} tokens.",
    f"A reply is taken as its model's `max_tokens`, or else as {_USUAL_REPLY_TOKENS} tokens.",
    "Retries would add calls; `reuse` and `stop` would save some.",
]


@dataclass
class Tally:
    """For one repeat of a task, by the name of the model that is called."""

    calls: Counter[str | None] = field(default_factory=Counter)
    input_tokens: Counter[str | None] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.calls += other.calls
        self.input_tokens += other.input_tokens


def tally_samples(plan: Plan, task: PlannedTask, samples: list[bytes]) -> Tally:
    tally = Tally()
    prompts = {model.name: plan.prompt_for(model, task) for model in plan.models if model.endpoint}
    for sample in map(Sample.model_validate_json, samples):
        if sample.error:
            continue
        for name, prompt in prompts.items():
            messages = render_messages(prompt, sample)
            tally.calls[name] += 1
            tally.input_tokens[name] += sum(_tokens(as_text(each.content)) for each in messages)
        for tokens in _judge_calls(plan, task, sample):
            tally.calls[_JUDGE] += 1
            tally.input_tokens[_JUDGE] += tokens
    return tally


def _judge_calls(plan: Plan, task: PlannedTask, sample: Sample) -> Iterator[int]:
    """The input tokens of each. A pair is judged in both orders."""
    if task.judge is None or sample.rule_checked:
        return
    framing = _framing_tokens(task.judge.rubrics["en"], sample)
    for numbers in plan.judged(task):
        models = [plan.models[number] for number in numbers]
        if all(model.endpoint or model.name in sample.offline for model in models):
            tokens = framing + sum(_answer_tokens(model, sample) for model in models)
            yield from [tokens] * len(models)


def _framing_tokens(rubric: RubricSpec, sample: Sample) -> int:
    texts = [rubric.persona, rubric.task, rubric.strategy]
    texts += [criterion.guide for criterion in rubric.criteria]
    texts += [as_text(cell_at(sample.row, column)) for column in rubric.context]
    if rubric.include_question is not False:
        texts += [input_text(sample.input), *sample.images]
    if rubric.include_reference is not False:
        texts.append(as_text(sample.reference))
    return _JUDGE_FORMAT_TOKENS + sum(map(_tokens, texts))


def _answer_tokens(model: PlannedModel, sample: Sample) -> int:
    if model.endpoint:
        return _reply_tokens(model.endpoint)
    return _tokens(as_text(sample.offline[model.name]))


def _reply_tokens(endpoint: Endpoint) -> int:
    return protocol_for(endpoint).output_limit() or _USUAL_REPLY_TOKENS


def _tokens(text: str) -> int:
    return estimated_tokens(text.encode())


def estimates_of(plan: Plan, task: PlannedTask, tally: Tally) -> Iterator[ModelEstimate]:
    called: list[tuple[str | None, str, Endpoint]]
    called = [(model.name, model.name, model.endpoint) for model in plan.models if model.endpoint]
    if task.judge:
        called.append((_JUDGE, task.judge.name, task.judge.endpoint))
    for key, name, endpoint in called:
        calls = tally.calls[key] * plan.repeats
        sent, received = tally.input_tokens[key] * plan.repeats, calls * _reply_tokens(endpoint)
        price = endpoint.price
        yield ModelEstimate(
            task=task.name,
            model=name,
            judge=key is _JUDGE,
            calls=calls,
            input_tokens=sent,
            output_tokens=received,
            cost=(sent * price.input + received * price.output) / 1e6 if price else None,
        )


def total_of(estimates: list[ModelEstimate]) -> Estimate:
    costs = [estimate.cost for estimate in estimates if estimate.calls]
    return Estimate(
        calls=sum(estimate.calls for estimate in estimates),
        input_tokens=sum(estimate.input_tokens for estimate in estimates),
        output_tokens=sum(estimate.output_tokens for estimate in estimates),
        cost=None if None in costs else sum(filter(None, costs)),
    )
