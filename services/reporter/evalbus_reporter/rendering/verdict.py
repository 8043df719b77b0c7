"""The verdict, as a report stores it."""

from evalbus_shared.contracts.report import Report
from evalbus_shared.messages import plain, worded
from evalbus_shared.views import verdict as view


def verdict(report: Report, language: str) -> str:
    return plain(worded(view.verdict(report), language))
