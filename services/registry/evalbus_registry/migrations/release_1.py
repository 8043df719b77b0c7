"""What release 1 did not record of a run. Each is worked out from what it did record."""

from pydantic_core import to_json

from evalbus_registry.migrations.frame import Json, OldDocument, OldRun, readable
from evalbus_shared.domain.base import now
from evalbus_shared.domain.samples import Layout

_OPENING_BYTES = 32
_FINAL = ("completed", "failed", "cancelled")
_RECEIPTS = "call_receipts"
_SPENT = ("calls", "unknown", "input_tokens", "output_tokens")


async def upgrade_run(run: OldRun) -> None:
    if run.state["run"]["status"] not in _FINAL:
        await _take_a_place(run)
    if run.state["layout"]:
        await _put_records_on_lines(run)
        await _count_good_records(run)
    if run.state["report"]:
        files = await run.store.read_blob(run.state["report"])
        await _write_a_receipt(run, files["report"])


async def _take_a_place(run: OldRun) -> None:
    workspace, id = run.key.split("/")
    taken = await run.store.document("run_places", workspace) or {
        "workspace": workspace,
        "places": {},
    }
    taken["places"].setdefault(id, {"generation": run.state["generation"], "taken_at": now()})
    await run.store.add_document("run_places", OldDocument(workspace, taken))


async def _put_records_on_lines(run: OldRun) -> None:
    """It wrote a step's answers, or its verdicts, as one line."""
    blobs = run.store.blobs
    for stage, field in (("answer", "answers"), ("judge", "verdicts")):
        stored = [blob async for blob in blobs.scan(f"{run.prefix}{stage}/")]
        on_one_line = [
            blob.key
            for blob in stored
            if blob.size
            and b"\n" not in await blobs.get_part(blob.key, 0, min(blob.size, _OPENING_BYTES))
        ]
        async for key, content in readable(blobs, on_one_line):
            lines = b",\n".join(map(to_json, content[field]))
            await run.store.write_blob(key, b'{"%s":[\n%s\n]}' % (field.encode(), lines))


async def _count_good_records(run: OldRun) -> None:
    layout = Layout.model_validate(await run.store.read_blob(run.state["layout"]))
    repeats = (await run.store.read_blob(run.state["plan"]))["repeats"]

    def count(accepted: OldDocument) -> None:
        step, result = accepted.content["ticket"]["step"], accepted.content["result"]
        if result.get("good") is not None:
            return
        result["good"] = 0
        if step["stage"] in ("answer", "judge"):
            made = result["records"]
            made = layout.size_of(step["chunk"]) * repeats if made is None else made
            result["good"] = made - result["errors"]

    await run.store.edit_documents("steps", f"{run.key}/", count)


async def _write_a_receipt(run: OldRun, report_key: str) -> None:
    """Only its report says what it spent."""
    async for _ in run.store.documents(_RECEIPTS, f"{run.key}/"):
        return
    report = await run.store.read_blob(report_key)
    plan = await run.store.read_blob(run.state["plan"])
    tasks = [task["name"] for task in report["tasks"]]
    spent = []
    for result in report["results"]:
        model = report["models"].index(result["model"])
        whose = {"task": tasks.index(result["task"]), "model": model}
        spent.append(whose | _spent(result["usage"], plan["models"][model]))
    for number, task in enumerate(report["tasks"]):
        usage = task["judge"] and task["judge"]["usage"]
        spent.append(
            {"task": number, "model": None} | _spent(usage, plan["tasks"][number]["judge"])
        )
    if paid := [each for each in spent if each.get("calls")]:
        receipt = {"run": run.key, "writer": "report", "spent": paid}
        await run.store.add_document(_RECEIPTS, OldDocument(f"{run.key}/report", receipt))


def _spent(usage: Json | None, called: Json | None) -> Json:
    if usage is None:
        return {}
    price = called["endpoint"]["price"] if called and called["endpoint"] else None
    return {name: usage[name] for name in _SPENT} | {"price": price}
