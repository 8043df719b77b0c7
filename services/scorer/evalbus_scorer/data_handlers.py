"""The scorer's answers to requests about data."""

from dataclasses import dataclass

from evalbus_scorer import previews
from evalbus_scorer.ingest import ingest
from evalbus_shared.contracts.datasets import DatasetFile, IngestFile
from evalbus_shared.contracts.previews import (
    DryRun,
    PreviewPrompt,
    PreviewRun,
    PreviewSample,
    PromptPreview,
)
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.ports.blobs import Blobs
from evalbus_shared.rpc import Handler


@dataclass(frozen=True)
class DataHandlers:
    blobs: Blobs

    @property
    def requests(self) -> list[Handler]:
        return [self.ingest_file, self.preview_sample, self.preview_prompt, self.preview_run]

    async def ingest_file(self, request: IngestFile) -> DatasetFile:
        return await ingest(self.blobs, request)

    async def preview_sample(self, request: PreviewSample) -> Sample:
        return await previews.sample_at(self.blobs, request)

    async def preview_prompt(self, request: PreviewPrompt) -> PromptPreview:
        return await previews.preview_prompt(self.blobs, request)

    async def preview_run(self, request: PreviewRun) -> DryRun:
        return await previews.dry_run(self.blobs, request.plan)
