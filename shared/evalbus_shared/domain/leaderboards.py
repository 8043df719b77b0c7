"""Leaderboards. The registry knows which runs entered, and the reporter ranks them."""

from datetime import datetime
from typing import ClassVar

from pydantic import Field

from evalbus_shared.domain.base import HasMessages, Message, Page, Request, Text, WorkspaceRequest
from evalbus_shared.domain.runs import Headline


class Entrant(Message):
    """A model's name, endpoint, prompt and parameters, at their latest run."""

    model: str
    run: str
    offline: bool
    attempts: int
    finished_at: datetime
    differs: str | None = Field(None, description="From the other rows of the same name.")
    own_prompt: bool = Field(False, description="It was not asked with the benchmark's prompts.")


class LeaderboardRow(Entrant, HasMessages):
    """`value` is the ranking figure averaged over tasks, with an error as the worst score.

    Where the tasks' scales differ, each is first put on 0 to 1, with 1 the best.
    """

    rank: int = Field(description="1 plus the number of models that are significantly better.")
    value: float | None
    low: float | None = None
    high: float | None = None
    figures: list[Headline] = []
    notes: list[Text] = Field([], description="Why it has no value, or what its value leaves out.")


class GetLeaderboard(WorkspaceRequest[Page[LeaderboardRow]]):
    timeout: ClassVar[float] = 130

    benchmark: str
    start: int = 0
    limit: int = 500


class RankEntrants(Request[Page[LeaderboardRow]], HasMessages):
    """Ranks them all, and gives the rows from `start` on. `next` is the next page's start."""

    timeout: ClassVar[float] = 120

    primary: str | None
    entrants: list[Entrant]
    reports: dict[str, str] = Field(description="The report's blob, by run.")
    baselines: dict[str, str] = Field({}, description="By task that is ranked in pairs.")
    unranked: dict[int, Text] = Field({}, description="Why, by place among the entrants.")
    start: int = 0
    limit: int = 500
    memo: str | None = Field(None, description="The blob in which the last ranking is kept.")
