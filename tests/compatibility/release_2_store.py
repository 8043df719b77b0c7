"""What release 2 stores beyond release 1."""

import asyncio
import json
from contextlib import ExitStack

import httpx
from anyio.from_thread import start_blocking_portal

from evalbus_shared.domain.messages import say
from tests.compatibility.old_store import AT_ONCE, FILES, ROWS, SAMPLES, TASK, OldStore, number_in
from tests.integration.judges.specs import check_claims
from tests.support.command import wait_until
from tests.support.console import Visitor
from tests.support.conversations import calling, replies_so_far, with_environment
from tests.support.evals import finish, submit
from tests.support.identity_provider import IdentityProvider
from tests.support.tool_server import ToolServer

STEPS, STEPS_DONE = 6, 3  # of each conversation, and how far the killed ones get
CAP = 100_000
NIGHTS = {"night 1": 0, "night 2": 0, "night 3": SAMPLES // 2}  # with the answers that are wrong
_COUNTS = [say("preset.left_out_of", count=2, total=1200, subset=name) for name in "ab"]
NOTES = [
    say("preset.can_change", repo="a/b", commit="1234"),
    say("preset.leaves_out", preset="gaokao", what=say("preset.several_answers"), counts=_COUNTS),
]


class Release2Store(OldStore):
    mostly_errors = "failed"

    def __enter__(self):
        super().__enter__()
        self._servers = ExitStack()
        portal = self._servers.enter_context(start_blocking_portal())
        provider = portal.wrap_async_context_manager(IdentityProvider())
        self.provider = self._servers.enter_context(provider)
        self.tools = self._servers.enter_context(ToolServer())
        self.endpoint.script = self._reply
        return self

    def __exit__(self, *error):
        self._servers.close()

    def settings(self):
        return {f"EVALBUS_{name.upper()}": value for name, value in self.provider.settings.items()}

    def sign_on(self, server):
        """The cookies of a person who has just come in through the provider."""

        async def through_the_provider():
            async with Visitor(server) as visitor:
                await visitor.get(f"{server.url}/console/sign-in/provider")
                return httpx.Cookies(visitor.cookies)

        self.provider.expect("u1", "ann", "ml")
        return asyncio.run(through_the_provider())

    def judges(self):
        """A panel, and a judge with a prompt of its own and a header that chooses its model."""
        model = self.endpoint.model
        routed = model("grader", headers={"X-Model": "large"})
        template = {"template": "{{ input }} {{ answer }}", "choices": {"PASS": 1, "FAIL": 0}}
        return [
            {"label": "panel", "models": [model("judge-a"), model("judge-b")]},
            {"label": "graded", "model": routed, **template},
        ]

    def judges_of_turns(self):
        """A panel with two criteria that scores each turn, and a judge of claims."""
        model, rubric = self.endpoint.model, {"criteria": [{"name": "tone"}, {"name": "facts"}]}
        panel = {"models": [model("strict"), model("mild")], "rubric": rubric, "per_turn": True}
        claims = {"model": model("checker"), "method": "claims", "context": ["reference"]}
        return [{"label": "turns", **panel}, {"label": "grounded", **claims}]

    def night(self, wrong):
        """The spec and the files of a nightly run, whose rows have no id."""
        rows = [
            {"input": row["input"], "reference": row["reference"], "said": row["reference"]}
            | ({"said": "no"} if number < wrong else {})
            for number, row in enumerate(ROWS)
        ]
        baseline = {"labels": {"branch": "main"}}
        figures = ("accuracy.accuracy", "graded.score")
        spec = {
            "labels": baseline["labels"],
            "models": [{"name": "bot", "protocol": "offline", "field": "said"}],
            "tasks": [TASK | {"name": "nightly", "judges": self.judges()[1:]}],
            "gates": [{"figure": f, "not_worse_than": baseline, "margin": 0.11} for f in figures],
        }
        return spec, {"rows.jsonl": rows}

    async def _reply(self, call):
        if call.model == "grader":
            return "PASS"
        if call.model == "checker":
            return check_claims(call)
        if call.model in ("strict", "mild"):
            return json.dumps({"tone": len(call.model) - 2, "facts": len(call.prompt) % 5 + 1})
        if call.model == "talker":
            return ["answer 1.", "no claim", "more than it knows.", "unadaptable"][
                number_in(call.heard.turns[0][1]) - 1
            ]
        if call.model != "agent":
            return await self.models(call)
        while replies_so_far(call) >= STEPS_DONE and not self.models.released.is_set():
            await asyncio.sleep(0.01)
        if replies_so_far(call) < STEPS:
            return calling("step")
        return f"answer {number_in(call.heard.turns[0][1])}"

    def _add_its_own(self, client):
        client.datasets.update("sums", {"notes": ["Mine.", *NOTES]})
        self._set_limits(client)
        self._let_a_person_in(client)
        self._revise_a_report(client)
        self._score_in_every_way(client)
        self._make_a_history(client)
        swept = self.endpoint.model("swept", vary={"params.temperature": [0, 1]})
        self._run(client, "sweep", {"models": [swept], "tasks": [TASK], "sample": 4}, "completed")
        self._stall_conversations(client)

    def _set_limits(self, client):
        client.spending.set_cap({"calls": CAP})
        client.spending.set_ceiling({"calls": 2 * CAP})
        client.retention.set(90)
        client.runs.keep(self.runs["flaky"])
        limited = client.tokens.create("limited", "viewer", expires_at="2999-01-01", rpm=600)
        self.tokens["limited"] = limited.token
        with self.release.client_for(self.server, limited.token) as viewer:
            list(viewer.models.list())

    def _let_a_person_in(self, client):
        client.groups.create({"name": "ml", "role": "developer"})
        self.persons_session = self.sign_on(self.server)

    def _revise_a_report(self, client):
        panel, graded = self.judges()
        task = TASK | {"judges": [panel]}
        self._run(
            client,
            "revised",
            {"models": [self.endpoint.model("plain")], "tasks": [task], "limit": 8},
            "completed",
        )
        rescore = {"tasks": [{"name": "t", "judges": [panel, graded]}]}
        client.runs.rescore(self.runs["revised"], rescore)
        assert finish(client, self.runs["revised"]).run.revision == 2

    def _score_in_every_way(self, client):
        source = (
            "def adapt_answer(answer, row):\n    assert answer != 'unadaptable'\n    return answer"
        )
        model = self.endpoint.model("talker", adapter={"name": "picky", "source": source})
        rows = [row | {"reference": "answer 1.", "more": ["Sure?"]} for row in ROWS[1:5]]
        keys = {"fields": {"input": "input", "turns": "more"}, "judges": self.judges_of_turns()}
        task = TASK | keys | {"metrics": ["accuracy", "bleu"]}
        spec = {"name": "every way", "models": [model], "tasks": [task], "max_errors": 1}
        run = submit(client, spec, {"rows.jsonl": rows}).id
        self.runs["every way"] = finish(client, run).run.id

    def _make_a_history(self, client):
        for name, wrong in NIGHTS.items():
            spec, files = self.night(wrong)
            self.runs[name] = finish(client, submit(client, spec | {"name": name}, files).id).run.id

    def _stall_conversations(self, client):
        agent = self.endpoint.model("agent", limits={"concurrency": AT_ONCE})
        task = TASK | {"environment": with_environment(self.tools, "step")}
        spec = {"name": "agent", "models": [agent], "tasks": [task], "limit": AT_ONCE}
        self.runs["agent"] = submit(client, spec, FILES).id
        wait_until(lambda: len(self.calls_to("agent")) == AT_ONCE * (STEPS_DONE + 1))
        assert self.endpoint.in_flight == AT_ONCE
