"""Releases 1 and 2 stored a report's page, summaries and plots, which are now drawn on demand."""

from evalbus_registry.migrations.frame import Json, OldRun
from evalbus_shared.domain.plan import FigureInfo

_DRAWN = ("html", "markdown", "junit", "plots")


async def drop_drawn_forms(run: OldRun) -> None:
    """Deleting needs no undo log, since nothing reads them any more."""
    store = run.store
    for key in await store.blob_keys(f"{run.prefix}report/"):
        if key.endswith((".html", ".html.en", ".html.zh", ".md", ".xml")):
            await store.blobs.delete(key)
        elif key.endswith(".json"):
            content = await store.read_blob(key)
            if "html" in content:
                await store.write_blob(key, {k: v for k, v in content.items() if k not in _DRAWN})
            elif "plots" in content:
                await store.blobs.delete(key)


async def say_which_headlines_are_shares(run: OldRun) -> None:
    """Release 1 did not say, and release 2 took a win rate for a plain mean."""
    summary: Json | None = run.state["run"].get("summary")
    if not (summary and run.state.get("report")):
        return
    files = await run.store.read_blob(run.state["report"])
    report = await run.store.read_blob(files["report"])
    figures = {task["name"]: task["figures"] for task in report["tasks"]}
    for headline in summary["headlines"]:
        if info := figures.get(headline["task"], {}).get(headline["figure"]):
            headline["kind"] = FigureInfo.model_validate(info).shown_as
