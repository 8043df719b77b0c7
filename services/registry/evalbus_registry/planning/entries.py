"""Checks what users register, by planning it."""

from pydantic import BaseModel

from evalbus_registry.planning.parts import PartResolver
from evalbus_shared.contracts.judging import CheckRubric
from evalbus_shared.runtime.rpc import ask
from evalbus_shared.specs.judging import RubricSpec
from evalbus_shared.specs.models import ModelSpec
from evalbus_shared.specs.prompts import AdapterSpec, PromptSpec


class EntryPlanner(PartResolver):
    async def check(self, spec: BaseModel) -> None:
        match spec:
            case ModelSpec():
                await self.prompt(spec.prompt, "prompt")
                await self.adapter(spec.adapter, "adapt_answer", "adapter")
            case PromptSpec():
                await self.prompt(spec, "")
            case AdapterSpec():
                await self.adapter(spec, None, "source")
            case RubricSpec():
                await ask(self.backends.bus, CheckRubric(rubric=spec, place=""))
