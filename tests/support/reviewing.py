"""A run that awaits review, and its reviewers' side of the API."""

from dataclasses import dataclass

from tests.support.api import Api, bearer, offline_spec
from tests.support.evals import finish_eval

PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="
)


def review_of(*reviewers, **more):
    return {"criteria": [{"name": "right"}], "reviewers": list(reviewers), **more}


async def awaiting_review(api, *names, spec=None):
    """By default on `ROWS`, which this uploads. Gives the run's id, then each reviewer."""
    tokens = [await api.token(name, "reviewer") for name in names]
    if spec is None:
        await api.upload()
        spec = offline_spec({"review": review_of(*names)})
    run = await api.run(spec, "awaiting_review")
    return run, *(Reviewer(api, run, token) for token in tokens)


async def revised(api, run, revision):
    outcome = await finish_eval(api.platform, run)
    assert (outcome.run.status, outcome.run.revision) == ("completed", revision)
    return outcome


def by_the_reference(case, answer):
    return {"right": 5 if answer["text"] == case["reference"] else 1}


@dataclass
class Reviewer:
    api: Api
    run: str
    token: str

    async def send(self, method, path="", body=None, **query):
        route = f"runs/{self.run}/review/{path}".rstrip("/")
        headers = bearer(self.token)
        return await self.api.request(method, route, json=body, params=query, headers=headers)

    async def ok(self, method, path="", body=None, **query):
        response = await self.send(method, path, body, **query)
        assert response.is_success, response.text
        return response.json()

    async def cases(self, **query):
        page = await self.ok("GET", "cases", **query)
        rest = await self.cases(**query | {"cursor": page["next"]}) if page["next"] else []
        return page["items"] + rest

    async def mark(self, case, score=by_the_reference, **flags):
        ratings = {answer["label"]: {"scores": score(case, answer)} for answer in case["answers"]}
        return await self.ok("PUT", f"cases/{case['id']}", {"ratings": ratings, **flags})

    async def finish(self, score=by_the_reference):
        for case in await self.cases():
            if not case["done"]:
                await self.mark(case, score)
        return await self.ok("POST", "submit")
