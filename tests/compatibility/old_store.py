"""Has a release make a store with every kind of record in it, and then kills it."""

import asyncio
import json
import re
import threading
import time
from dataclasses import dataclass, field

import httpx

from tests.support.api import PASSWORD
from tests.support.command import evalbus, wait_until
from tests.support.console import Visitor
from tests.support.evals import finish, submit, write_eval
from tests.support.fake_protocols import Fail

SAMPLES, AT_ONCE = 32, 4
ANSWERED, JUDGED = 20, 8  # how far the killed run gets
KEY = "a-key-that-only-the-store-knows"
ROWS = [
    {"id": f"q{n}", "input": f"question {n}", "reference": f"answer {n}", "old": f"answer {n % 9}"}
    for n in range(SAMPLES)
]
FILES = {"rows.jsonl": ROWS}
TASK = {"name": "t", "files": ["rows.jsonl"], "metrics": ["accuracy"]}
OFFLINE = {"name": "old", "protocol": "offline", "field": "old"}
BOARD_RUN = {"models": ["keyed", OFFLINE], "benchmark": "board", "reuse": True}
BIG5_FILES = {"big5.csv": "input,reference,old\n台灣最高的山是哪一座？,玉山,玉山\n".encode("big5")}
BIG5_EVAL = {"name": "big5", "models": [OFFLINE], "tasks": [TASK | {"files": ["big5.csv"]}]}


class Models:
    """The endpoint's script. It holds the later calls of the run that is to be killed."""

    def __init__(self):
        self.released = threading.Event()

    async def __call__(self, call):
        if call.protocol == "custom":  # a webhook
            return Fail(500) if "down" in call.request.query else "taken"
        number = number_in(call.prompt)
        held_from = {"slow": ANSWERED, "slow-judge": JUDGED}.get(call.model, SAMPLES)
        while number >= held_from and not self.released.is_set():
            await asyncio.sleep(0.01)
        if call.model == "keyed" and call.headers.get("Authorization") != f"Bearer {KEY}":
            return Fail(401)
        if call.model == "flaky" and number % 4 and call.attempt <= 2:
            return Fail(500)
        if call.model == "pair-judge":
            return "[[A]]"
        return json.dumps({"score": 4}) if "judge" in call.model else f"answer {number}"


@dataclass
class OldStore:
    """What every release can store. `server` is that release, and `shown` what its SDK last saw."""

    release: object
    endpoint: object
    folder: object
    server: object = None
    models: Models = field(default_factory=Models)
    runs: dict = field(default_factory=dict)
    tokens: dict = field(default_factory=dict)
    session: httpx.Cookies | None = None
    webhook_secret: str = ""
    shown: dict = field(default_factory=dict)

    def __enter__(self):
        self.endpoint.script = self.models
        return self

    def __exit__(self, *error):
        pass

    def fill(self, server):
        self.server = server
        with self.release.client_for(self.server) as client:
            self._register(client)
            self._sign_in()
            self._end_runs(client)
            self._review(client)
            self._pause_a_run(client)
            self._add_its_own(client)
            self._stall_a_run(client)
        self.shown = show(self.release, self.server)
        self.server.kill()

    def settings(self):
        """What its servers need beyond their back ends."""
        return {}

    def calls_to(self, model):
        return [call.prompt for call in self.endpoint.calls if call.model == model]

    def write_capped_eval(self, calls):
        model = self.endpoint.model("capped", limits={"concurrency": AT_ONCE})
        spec = {"name": "paused", "models": [model], "tasks": [TASK], "budget": {"calls": calls}}
        return write_eval(self.folder, spec, FILES)

    def _add_its_own(self, client):
        raise NotImplementedError

    def _register(self, client):
        endpoint = self.endpoint
        client.workspaces.create("other")
        client.administrators.create({"name": "root", "password": PASSWORD})
        client.members.create({"name": "dana", "role": "developer", "password": PASSWORD})
        self.tokens = {name: client.tokens.create(name, "reviewer").token for name in ("mei", "bo")}
        hook = {"name": "ci", "url": endpoint.url("custom"), "types": ["run.completed"]}
        self.webhook_secret = client.webhooks.create(hook).secret
        client.webhooks.create(hook | {"name": "down", "url": endpoint.url("custom") + "?down=1"})
        client.prompts.create({"name": "brief", "system": "Be brief.", "user": "{{ input }}"})
        client.rubrics.create({"name": "tone", "criteria": [{"name": "tone"}]})
        source = "def adapt_answer(answer, row):\n    return answer.strip()"
        client.adapters.create({"name": "trim", "source": source})
        own = {"prompt": {"name": "brief"}, "adapter": {"name": "trim"}, "params": {"seed": 1}}
        client.models.create(endpoint.model("keyed", api_key=KEY, **own))
        client.datasets.upload("sums", write_eval(self.folder, {}, FILES).with_name("rows.jsonl"))
        judge = {"model": endpoint.model("board-judge", api_key=KEY), "rubric": "tone"}
        task = TASK | {"dataset": "sums", "metrics": ["accuracy", "bleu"], "judge": judge}
        client.benchmarks.create({"name": "board", "tasks": [task]})
        client.benchmarks.publish("board")

    def _sign_in(self):
        async def sign_in(password):
            async with Visitor(self.server) as visitor:
                await visitor.sign_in_as("dana", password)
                return httpx.Cookies(visitor.cookies)

        self.session = asyncio.run(sign_in(PASSWORD))
        asyncio.run(sign_in("not the password"))

    def _run(self, client, name, spec, status):
        outcome = finish(client, submit(client, {"name": name, **spec}, FILES).id)
        assert outcome.run.status == status, outcome.run
        self.runs[name] = outcome.run.id

    def _end_runs(self, client):
        self._run(client, "board", BOARD_RUN | {"output": "nightly/"}, "completed")
        flaky = self.endpoint.model("flaky", limits={"retries": 0})
        self._run(client, "flaky", {"models": [flaky], "tasks": [TASK]}, self.mostly_errors)
        stop = {"figure": "accuracy.accuracy", "width": 0.9}
        self._run(client, "stop", {"models": [OFFLINE], "tasks": [TASK], "stop": stop}, "completed")

    def _review(self, client):
        review = {"criteria": [{"name": "right"}], "reviewers": ["mei"], "sample": 3}
        spec = {"models": [OFFLINE], "tasks": [TASK | {"review": review}]}
        self._run(client, "reviewed", spec, "awaiting_review")
        self._run(client, "in review", spec, "awaiting_review")
        with self.release.client_for(self.server, self.tokens["mei"]) as reviewer:
            mark_cases(reviewer.runs.review(self.runs["in review"]), score=1, most=1)
            mark_cases(reviewer.runs.review(self.runs["reviewed"]), score=2).submit()
        wait_until(lambda: client.runs.get(self.runs["reviewed"]).status == "completed")
        second = client.runs.review(self.runs["reviewed"])
        second.overrule(next(second.second_cases()).id, {"ratings": {"old": scores(5)}})

    def _pause_a_run(self, client):
        file, environment = self.write_capped_eval(calls=10), self.release.environment
        paused = evalbus("run", file, cwd=self.folder, server=self.server, environment=environment)
        assert paused.returncode == 3, paused.stderr
        self.runs["paused"] = next(client.runs.list(status="paused")).id

    def _stall_a_run(self, client):
        def model(name):
            return self.endpoint.model(name, limits={"concurrency": AT_ONCE})

        task = TASK | {"judge": {"model": model("slow-judge")}}
        spec = {"name": "killed", "models": [model("slow")], "tasks": [task]}
        held_already = self.endpoint.in_flight
        self.runs["killed"] = submit(client, spec, FILES).id
        wait_until(lambda: self.endpoint.in_flight == held_already + 2 * AT_ONCE)
        time.sleep(1)  # ten rounds of the journal, which nothing outside can see


class Release1Store(OldStore):
    """With what only release 1 would store."""

    mostly_errors = "completed"  # how a run ends when most of its calls fail

    def _add_its_own(self, client):
        self._rank_in_pairs(client)
        self._misread_a_file(client)

    def _rank_in_pairs(self, client):
        """With no baseline, which release 1 allowed."""
        judge = {"model": self.endpoint.model("pair-judge"), "mode": "compare"}
        task = {"name": "t", "dataset": "sums", "judge": judge}
        client.benchmarks.create({"name": "pairs", "tasks": [task]})
        client.benchmarks.publish("pairs")
        for names in ("ab", "cd"):
            models = [OFFLINE | {"name": name} for name in names]
            self._run(client, names, {"models": models, "benchmark": "pairs"}, "completed")

    def _misread_a_file(self, client):
        file = write_eval(self.folder / "big5", BIG5_EVAL, BIG5_FILES)
        self.runs["big5"] = finish(client, client.runs.create_from_file(file).id).run.id


def show(release, server):
    return release.ask("print_workspace.py", server.url, server.admin_token)


def number_in(prompt):
    return int(re.search(r"question (\d+)", prompt)[1])


def scores(score):
    return {"scores": {"right": score}}


def mark_cases(review, score, most=None):
    for case in [case for case in review.cases() if not case.done][:most]:
        review.mark(case.id, {"ratings": {each.label: scores(score) for each in case.answers}})
    return review
