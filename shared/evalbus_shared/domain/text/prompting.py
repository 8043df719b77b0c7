"""From a sample to what a model is sent. Data is only ever a value, never part of a template.

Whatever cannot be filled raises `InvalidInputError`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Self, cast
from uuid import NAMESPACE_OID, uuid5

from pydantic import JsonValue

from evalbus_shared.domain.chat import SYSTEM_ROLES, ChatMessage, ChatRequest
from evalbus_shared.domain.endpoints import Endpoint
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import CAPTURED, Captured
from evalbus_shared.domain.plan import Plan, PlannedModel, PlannedTask, PlannedUser, Prompt
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.images import image_part, images_in
from evalbus_shared.domain.text.jsonpaths import find_column
from evalbus_shared.domain.text.replies import as_text
from evalbus_shared.domain.text.tools import Toolset

with lazy_imports():
    from evalbus_shared.domain.text.templates import compile_template

Variables = Mapping[str, JsonValue]

PLACEHOLDER = re.compile(r"\{\{ ?[\w.]{1,100} ?\}\}")
_TAG = re.compile(r"\{\{.{0,1000}?\}\}|\{%.{0,1000}?%\}", re.DOTALL)
_IN_SINGLE_BRACES = re.compile(r"[{｛](input|question|query|prompt)[}｝]")
_IN_WIDE_BRACES = re.compile(r"｛｛\s*([\w.]{1,100})\s*[}｝]{2}")


def check_template(text: str, field: str) -> None:
    compile_template(text, field)
    # Every sample would be sent the same text, and paid for.
    found = _IN_WIDE_BRACES.search(_TAG.sub("", text))
    if not (found or "{{" in text or "{%" in text):
        found = _IN_SINGLE_BRACES.search(text)
    if found:
        raise InvalidInputError(say("syntax.single_braces", written=found[0], name=found[1]), field)


def check_prompt(prompt: Prompt, place: str) -> None:
    for part, template in prompt:
        if template is not None:
            check_template(template, f"{place}.{part}".removeprefix("."))


def check_body(body: JsonValue, field: str) -> None:
    if isinstance(body, str):
        check_template(body, field)
    elif isinstance(body, list):
        for number, item in enumerate(body):
            check_body(item, f"{field}[{number}]")
    elif isinstance(body, dict):
        for key, item in body.items():
            check_body(item, f"{field}.{key}")


def texts_in(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _variables_of(templates: Iterable[str]) -> frozenset[str]:
    """In lower case, since that is how a column is matched."""
    compiled = (compile_template(text, "prompt") for text in templates)
    return frozenset(name.casefold() for each in compiled for name in each.names)


@dataclass(frozen=True)
class Templates:
    """The templates from which one model's requests are made. `names` are their variables."""

    prompt: Prompt
    literal_text: str
    names: frozenset[str]
    body_names: frozenset[str] | None

    @classmethod
    def of(cls, prompt: Prompt, endpoint: Endpoint | None) -> Self:
        body = list(texts_in(endpoint.body)) if endpoint else []
        templates = [*filter(None, (prompt.system, prompt.user)), *body]
        return cls(
            prompt=prompt,
            literal_text=_TAG.sub(" ", " ".join(templates)),
            names=_variables_of(templates),
            body_names=_variables_of(body) if endpoint and endpoint.protocol == "custom" else None,
        )

    def uses(self, column: str) -> bool:
        return "row" in self.names or column.strip().casefold() in self.names

    @property
    def sends_the_input(self) -> bool:
        return "input" in self.names or (self.prompt.user is None and self.has("prompt"))

    @property
    def sends_the_system_message(self) -> bool:
        return "system" in self.names or (self.prompt.system is None and self.has("system"))

    def has(self, part: str) -> bool:
        """Whether the request has that part of the messages. A custom body has what it names."""
        return self.body_names is None or bool(self.body_names & {part, "messages"})

    @property
    def is_constant(self) -> bool:
        if self.body_names is not None:
            return not self.body_names
        return self.prompt.user is not None and not self.names


def templates_of(plan: Plan, task: PlannedTask) -> list[Templates]:
    """A plan with no models is that of a benchmark being published, whose own prompts count."""
    if not plan.models:
        return [Templates.of(task.prompt, None)]
    live = [model for model in plan.models if model.prompted]
    every = [Templates.of(plan.prompt_for(model, task), model.endpoint) for model in live]
    return [each for number, each in enumerate(every) if each not in every[:number]]


def has_images(sample: Sample) -> bool:
    return bool(sample.images or (isinstance(sample.input, list) and images_in(sample.input)))


def visible_row(sample: Sample) -> dict[str, JsonValue]:
    """The row as prompts and a model's adapter may see it."""
    if not sample.withheld:
        return sample.row
    return {column: cell for column, cell in sample.row.items() if column not in sample.withheld}


def variables(sample: Sample) -> dict[str, JsonValue]:
    """The row's columns, under the sample's own fields. `row` reaches a column of any name."""
    row = visible_row(sample)
    question = _last_question(sample.input) if isinstance(sample.input, list) else sample.input
    fields = {
        "id": sample.id,
        "input": question,
        "reference": None if sample.withheld else sample.reference,
        "system": sample.system,
        "category": sample.category,
    }
    present = {name: value for name, value in fields.items() if value is not None}
    return {"row": row, **row, **present}


def render_messages(prompt: Prompt, sample: Sample) -> list[ChatMessage]:
    """Without templates, the sample's own input and system message are sent as they are."""
    values = variables(sample) if prompt.user is not None or prompt.system is not None else {}
    turns = sample.input if isinstance(sample.input, list) else []
    if prompt.user is not None:
        turns = _with_question(turns, _render(prompt.user, values, "prompt"))
    elif isinstance(question := sample.question, str) and question.strip():
        turns = [ChatMessage(role="user", content=question)]
    elif not (turns or sample.images):
        raise InvalidInputError(say("row.no_input"))
    if sample.images:
        turns = _with_images(turns, sample.images)

    system = sample.system
    if prompt.system is not None:
        system = _render(prompt.system, values, "prompt.system")
    if not system:
        return list(turns)
    later_turns = turns[1:] if turns[0].role == "system" else turns
    return [ChatMessage(role="system", content=system), *later_turns]


@dataclass(frozen=True)
class Prompter:
    """Makes what one model is asked on one task. `scope` tells their sessions from all others."""

    prompt: Prompt
    has_custom_body: bool
    scope: str
    task: PlannedTask

    @classmethod
    def of(cls, plan: Plan, model: PlannedModel, task: PlannedTask) -> Self:
        is_custom = model.endpoint is not None and model.endpoint.protocol == "custom"
        scope = repr((plan.run, model.name, task.name))
        return cls(plan.prompt_for(model, task), is_custom, scope, task)

    def first_request(self, sample: Sample, repeat: int) -> ChatRequest:
        request = ChatRequest(self.opening(sample), {}, sample.images)
        if sample.tools or self.task.tools:
            request.tools = self.toolset(sample).offered
        if self.has_custom_body:
            request.variables = self.body_values(sample, self.session(sample, repeat))
        return request

    def body_values(
        self, sample: Sample, session: str, captured: Captured | None = None
    ) -> Variables:
        values = variables(sample)
        if self.task.environment or self.task.fields.tools:
            values["tools"] = []  # until the request has some
        return with_session(values, session, captured)

    def opening(self, sample: Sample) -> list[ChatMessage]:
        if sample.examples:
            return self._with_examples(sample)
        if self.task.conversation is None or not self.is_opened_by_the_user(sample):
            return render_messages(self.prompt, sample)
        return render_messages(Prompt(system=self.prompt.system, user=""), sample)[:-1]

    def is_opened_by_the_user(self, sample: Sample) -> bool:
        has_input = sample.question or sample.images or self.prompt.user is not None
        return self.task.user is not None and not has_input

    def toolset(self, sample: Sample) -> Toolset:
        return Toolset(sample.tools or self.task.tools)

    def sends_text_as_it_is(self, sample: Sample) -> bool:
        """If so nothing can go wrong with its request, in any protocol."""
        has_templates = self.prompt.user is not None or self.prompt.system is not None
        is_text = isinstance(sample.input, str) and bool(sample.input.strip())
        has_more = sample.images or sample.examples
        return is_text and not (has_templates or self.has_custom_body or has_more)

    def session(self, sample: Sample, repeat: int, attempt: int = 0) -> str:
        """The id of one conversation, for whatever keeps its state."""
        return str(uuid5(NAMESPACE_OID, f"{self.scope} {sample.position} {repeat} {attempt}"))

    def _with_examples(self, sample: Sample) -> list[ChatMessage]:
        """Each example's question is worded by the same template as the sample's."""
        assert self.task.examples
        asking = Prompt(user=self.prompt.user)
        worked = [(render_messages(asking, e.as_sample()), e.answer) for e in sample.examples]
        messages = render_messages(self.prompt, sample)
        if self.task.examples.as_turns:
            return _examples_as_turns(worked, messages)
        texts = [(_last_question(question) or "", answer) for question, answer in worked]
        question = _examples_as_text(texts, _last_question(messages) or "", bool(self.task.choices))
        return _with_question(messages, question)


def user_variables(sample: Sample) -> dict[str, JsonValue]:
    """A simulated user is a part of the task, so nothing is withheld from it."""
    return variables(sample.replace(withheld=[]))


def render_user_prompt(user: PlannedUser, sample: Sample) -> str:
    return _render(user.prompt, user_variables(sample), "user.prompt")


def render_example_answer(template: str, example: Sample) -> str:
    return _render(template, variables(example), "examples.answer")


def with_session(values: Variables, session: str, captured: Captured | None = None) -> Variables:
    """Adds what only a body has. A column of either name keeps its place."""
    ours: dict[str, JsonValue] = {"session": session, CAPTURED: captured or {}}
    free = {name: value for name, value in ours.items() if find_column(values, name) is None}
    return {**values, **free}


def body_variables(messages: list[ChatMessage], values: Variables) -> dict[str, JsonValue]:
    """Adds `prompt`, `system` and `messages`, the three views of a call that a body can use."""
    systems = (text_of(message) for message in messages if message.role == "system")
    return {
        **values,
        "prompt": _last_question(messages) or "",
        "system": next(systems, ""),
        "messages": [message.model_dump() for message in messages],
    }


def render_body(body: JsonValue, values: Variables) -> JsonValue:
    """Fills each text by itself, so that the result is valid JSON whatever the data holds."""
    if isinstance(body, str):
        return cast(JsonValue, compile_template(body, "body").evaluate(values, "body"))
    if isinstance(body, list):
        return [render_body(item, values) for item in body]
    if isinstance(body, dict):
        return {key: render_body(item, values) for key, item in body.items()}
    return body


def _render(template: str, values: Variables, field: str) -> str:
    return compile_template(template, field).render(values, field)


def _last_question(turns: list[ChatMessage]) -> str | None:
    return next((text_of(turn) for turn in reversed(turns) if turn.role == "user"), None)


def _with_question(turns: list[ChatMessage], question: str) -> list[ChatMessage]:
    """Rewords the last user turn, and keeps the rest of the conversation."""
    asked = [number for number, turn in enumerate(turns) if turn.role == "user"]
    if not asked:
        return [*turns, ChatMessage(role="user", content=question)]
    last = asked[-1]
    content: JsonValue = question
    if isinstance(parts := turns[last].content, list):
        attachments = [part for part in parts if text_in(part) is None]
        content = [{"type": "text", "text": question}, *attachments]
    return [*turns[:last], turns[last].model_copy(update={"content": content}), *turns[last + 1 :]]


def _with_images(turns: list[ChatMessage], urls: list[str]) -> list[ChatMessage]:
    """They go before the text of the last user turn."""
    images = list(map(image_part, urls))
    asked = [number for number, turn in enumerate(turns) if turn.role == "user"]
    if not asked:
        return [*turns, ChatMessage(role="user", content=images)]
    last = asked[-1]
    asking = turns[last].model_copy(update={"content": [*images, *parts_of(turns[last])]})
    return [*turns[:last], asking, *turns[last + 1 :]]


def parts_of(message: ChatMessage) -> list[JsonValue]:
    """Its content as a list of parts, which is empty if it says nothing."""
    parts = message.content if isinstance(message.content, list) else [as_text(message.content)]
    return [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts if p]


def text_of(message: ChatMessage) -> str:
    if isinstance(message.content, list):
        return "\n".join(filter(None, map(text_in, message.content)))
    return as_text(message.content)


def text_in(part: JsonValue) -> str | None:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else None


def _examples_as_turns(
    examples: list[tuple[list[ChatMessage], str]], messages: list[ChatMessage]
) -> list[ChatMessage]:
    """Earlier turns of the same conversation, after its system message."""
    systems = list(takewhile(lambda message: message.role in SYSTEM_ROLES, messages))
    turns = []
    for question, answer in examples:
        turns += [message for message in question if message.role not in SYSTEM_ROLES]
        turns.append(ChatMessage(role="assistant", content=answer))
    return [*systems, *turns, *messages[len(systems) :]]


def with_option(question: str, option: str) -> str:
    """For `choices`. A full-width colon has its space built in."""
    return question + option if question.endswith("：") else f"{question} {option}"


def _examples_as_text(examples: list[tuple[str, str]], question: str, is_continued: bool) -> str:
    """An answer follows a space where the model is to continue the line, and else a line break."""
    worked = []
    for asked, answer in examples:
        gap = " " if asked.endswith((":", "：")) else "\n"
        worked.append(with_option(asked, answer) if is_continued else asked + gap + answer)
    return "\n\n".join([*worked, question])
