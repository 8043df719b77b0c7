"""Leaderboards. The registry knows which runs entered, and the reporter ranks them."""

from datetime import datetime
from typing import ClassVar

from pydantic import Field

from evalbus_shared.contracts.base import Message, Page, Request
from evalbus_shared.contracts.runs import Headline


class Entrant(Message):
    """A model's name, endpoint, prompt and parameters, at their latest run."""

    model: str
    run: str
    offline: bool
    attempts: int
    finished_at: datetime


class LeaderboardRow(Entrant):
    """`value` is the ranking figure averaged over tasks, with an error as the worst score."""

    rank: int = Field(description="1 plus the number of models that are significantly better.")
    value: float | None
    low: float | None = None
    high: float | None = None
    figures: list[Headline] = []


class GetLeaderboard(Request[Page[LeaderboardRow]]):
    timeout: ClassVar[float] = 130

    workspace: str
    benchmark: str
    start: int = 0
    limit: int = 500


class RankEntrants(Request[Page[LeaderboardRow]]):
    """Ranks them all, and gives the rows from `start` on. `next` is the next page's start."""

    timeout: ClassVar[float] = 120

    primary: str | None
    entrants: list[Entrant]
    reports: dict[str, str] = Field(description="The report's blob, by run.")
    start: int = 0
    limit: int = 500
