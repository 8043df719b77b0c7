"""The scorer's answers to requests about data."""

from dataclasses import dataclass

from evalbus_scorer import previews
from evalbus_scorer.ingest import ingest
from evalbus_shared.contracts.datasets import DatasetFile, IngestFile
from evalbus_shared.contracts.previews import (
    CheckRows,
    DryRun,
    PreviewPrompt,
    PreviewRun,
    PreviewSample,
    PromptPreview,
)
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.runtime.rpc import Handler


@dataclass(frozen=True)
class DataHandlers:
    blobs: Blobs

    @property
    def requests(self) -> list[Handler]:
        previewing: list[Handler] = [self.preview_sample, self.preview_prompt, self.preview_run]
        return [self.ingest_file, self.check_rows, *previewing]

    async def ingest_file(self, request: IngestFile) -> DatasetFile:
        return await ingest(self.blobs, request)

    async def preview_sample(self, request: PreviewSample) -> Sample:
        return await previews.sample_at(self.blobs, request)

    async def preview_prompt(self, request: PreviewPrompt) -> PromptPreview:
        return await previews.preview_prompt(self.blobs, request)

    async def preview_run(self, request: PreviewRun) -> DryRun:
        return await previews.dry_run(self.blobs, request.plan)

    async def check_rows(self, request: CheckRows) -> None:
        await previews.check_rows(self.blobs, request.tasks)
