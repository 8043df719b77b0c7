"""Benchmarks, from draft to published, and their leaderboards."""

from evalbus_gateway.api.shapes import Paging, check_same_name
from evalbus_gateway.call import Call
from evalbus_gateway.preset_tasks import with_presets_registered
from evalbus_gateway.routes import Routes
from evalbus_shared.contracts.base import Page
from evalbus_shared.contracts.catalogue import (
    Benchmark,
    DeleteEntry,
    GetBenchmark,
    ListBenchmarks,
    PublishBenchmark,
    SaveBenchmark,
)
from evalbus_shared.contracts.leaderboards import GetLeaderboard, LeaderboardRow
from evalbus_shared.contracts.pinned import ListPinnedTasks, PinnedTask
from evalbus_shared.specs.base import Name
from evalbus_shared.specs.tasks import BenchmarkSpec

routes = Routes("Benchmarks")


@routes.post("/benchmarks", "developer", status=201)
async def create_benchmark(call: Call, body: BenchmarkSpec) -> Benchmark:
    """Register a benchmark, as a draft."""
    body.tasks = await with_presets_registered(call, body.tasks)
    return await call.ask(SaveBenchmark(workspace=call.workspace, spec=body))


@routes.get("/benchmarks", "viewer")
async def list_benchmarks(call: Call, query: Paging) -> Page[Benchmark]:
    """List the benchmarks, by name."""
    return await call.ask(ListBenchmarks(workspace=call.workspace, **query.model_dump()))


@routes.get("/benchmarks/{name}", "viewer", revised=BenchmarkSpec)
async def get_benchmark(call: Call, name: Name) -> Benchmark:
    """Get a benchmark."""
    return await call.ask(GetBenchmark(workspace=call.workspace, name=name))


@routes.put("/benchmarks/{name}", "developer", revised=BenchmarkSpec)
async def update_benchmark(call: Call, name: Name, body: BenchmarkSpec) -> Benchmark:
    """Change a draft. A published benchmark cannot change."""
    check_same_name(name, body.name)
    body.tasks = await with_presets_registered(call, body.tasks)
    return await call.ask(
        SaveBenchmark(workspace=call.workspace, spec=body, replace=True, revision=call.revision)
    )


@routes.delete("/benchmarks/{name}", "developer")
async def delete_benchmark(call: Call, name: Name) -> None:
    """Delete a benchmark that nothing depends on."""
    await call.ask(DeleteEntry(workspace=call.workspace, kind="benchmark", name=name))


@routes.post("/benchmarks/{name}/publish", "developer", revised=BenchmarkSpec)
async def publish_benchmark(call: Call, name: Name) -> Benchmark:
    """Freeze a benchmark for good, and open its leaderboard."""
    return await call.ask(PublishBenchmark(name=name, revision=call.revision))


@routes.get("/benchmarks/{name}/pinned", "viewer")
async def list_pinned_tasks(call: Call, name: Name, query: Paging) -> Page[PinnedTask]:
    """List the data, prompts, adapters, judges and rubrics that publishing pinned."""
    return await call.ask(ListPinnedTasks(name=name, start=query.offset(), limit=query.limit))


@routes.get("/benchmarks/{name}/leaderboard", "viewer")
async def get_leaderboard(call: Call, name: Name, query: Paging) -> Page[LeaderboardRow]:
    """Rank the models. Those that the data cannot tell apart share a rank."""
    return await call.ask(GetLeaderboard(benchmark=name, start=query.offset(), limit=query.limit))
