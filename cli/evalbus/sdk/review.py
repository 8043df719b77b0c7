"""Human review of one run, as the caller may see it."""

from collections.abc import Iterator

from evalbus.sdk.http import Body, Http, path
from evalbus_shared.contracts.review import Case, Review, SecondCase


class RunReview:
    def __init__(self, http: Http, route: str) -> None:
        self._http = http
        self._route = route

    def get(self) -> Review:
        return self._http.get(self._route, Review)

    def cases(self) -> Iterator[Case]:
        return self._http.each(self._at("cases"), Case)

    def case(self, case: int) -> Case:
        return self._http.get(self._at("cases", case), Case)

    def mark(self, case: int, marks: Body) -> Case:
        """Save `ratings` by answer label, `doubtful` and `void`, in place of earlier marks."""
        return self._http.put(self._at("cases", case), Case, marks)

    def submit(self) -> Review:
        return self._http.post(self._at("submit"), Review)

    def replace_reviewer(self, old: str, new: str) -> Review:
        return self._http.post(self._at("replace"), Review, {"old": old, "new": new})

    def second_cases(self) -> Iterator[SecondCase]:
        """Every reviewer's scores, with doubtful and disputed cases first."""
        return self._http.each(self._at("second", "cases"), SecondCase)

    def second_case(self, case: int) -> SecondCase:
        return self._http.get(self._at("second", "cases", case), SecondCase)

    def overrule(self, case: int, overruling: Body) -> SecondCase:
        """Save `ratings` by model, and `void`. They count once the second review is submitted."""
        return self._http.put(self._at("second", "cases", case), SecondCase, overruling)

    def submit_second(self) -> Review:
        return self._http.post(self._at("second", "submit"), Review)

    def _at(self, *names: str | int) -> str:
        return self._route + path(*names)
