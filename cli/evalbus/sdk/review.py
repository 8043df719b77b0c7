"""Human review of one run, as the caller may see it."""

from collections.abc import Iterator
from pathlib import Path

from evalbus.sdk.http import Body, Resource
from evalbus_shared.domain.review import Case, Review, SecondCase


class RunReview(Resource):
    def get(self) -> Review:
        return self._http.get(self._route, Review)

    def cases(self) -> Iterator[Case]:
        return self._http.each(self._at("cases"), Case)

    def case(self, case: int) -> Case:
        return self._http.get(self._at("cases", case), Case)

    def mark(self, case: int, marks: Body, revision: str | None = None) -> Case:
        """Save `ratings` by answer label, `doubtful` and `void`, in place of earlier marks.

        With the `revision` of the case as it was read, it raises `ChangedError` rather than
        overwrite newer marks.
        """
        return self._http.put_seen(self._at("cases", case), Case, marks, revision)

    def download_image(self, name: str, target: str | Path) -> Path:
        """Save an image that a case names."""
        return self._http.download(self._at("images", name), target)

    def submit(self) -> Review:
        return self._http.post(self._at("submit"), Review)

    def replace_reviewer(self, old: str, new: str, afresh: bool = False) -> Review:
        """The cases that `old` finished still count, unless `new` is to start `afresh`."""
        body = {"old": old, "new": new, "afresh": afresh}
        return self._http.post(self._at("replace"), Review, body)

    def second_cases(self) -> Iterator[SecondCase]:
        """Every reviewer's scores, with doubtful and disputed cases first."""
        return self._http.each(self._at("second", "cases"), SecondCase)

    def second_case(self, case: int) -> SecondCase:
        return self._http.get(self._at("second", "cases", case), SecondCase)

    def overrule(self, case: int, overruling: Body, revision: str | None = None) -> SecondCase:
        """Save `ratings` by model, `void`, or a reason to `send_back`, as a draft."""
        route = self._at("second", "cases", case)
        return self._http.put_seen(route, SecondCase, overruling, revision)

    def submit_second(self) -> Review:
        return self._http.post(self._at("second", "submit"), Review)
