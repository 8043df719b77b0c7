import asyncio

import pytest

from tests.support.calling import questions, until


@pytest.fixture
def silent(endpoint):
    """An endpoint that never answers."""
    endpoint.script = lambda call: asyncio.Future()
    return endpoint


@pytest.fixture
def start(api):
    """Submits a run of these models on so many questions."""

    async def start(models, samples):
        dataset = f"questions-{samples}"
        await api.upload(dataset, [{"input": q, "reference": q} for q in questions(samples)])
        task = {"name": "t", "dataset": dataset, "metrics": ["accuracy"]}
        return await api.ok("POST", "runs", {"models": models, "tasks": [task]})

    return start


@pytest.fixture
async def sixty_waiting_runs(start, silent):
    for number in range(60):
        await start([silent.model(f"waiting-{number}")], samples=1)
    await until(lambda: silent.in_flight == 60)
