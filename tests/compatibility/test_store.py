"""What each release stored opens whole, and its unfinished runs end without paying twice.

The tests of one store run in this order: first they read, then they go on.
"""

import asyncio
import hmac
import json
import pkgutil
from base64 import b64decode, b64encode
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from html import unescape
from importlib import import_module

import httpx
import pytest
from msgspec.structs import asdict
from pyarrow.parquet import read_table
from pydantic import ValidationError

from devstack.cluster import Service
from devstack.servers import Nats, environment_for
from evalbus.launcher import ALL
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.migrations import IN_ORDER, upgrade
from evalbus_registry.migrations.frame import GUARD_KEY
from evalbus_shared.domain.base import Message, Stored
from evalbus_shared.domain.errors import EvalbusError
from evalbus_shared.domain.messages import say, worded
from evalbus_shared.domain.outputs import AnswerChunk, Score, ScoreChunk
from evalbus_shared.domain.samples import SampleChunk
from evalbus_shared.domain.structs import Struct, whole_json
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.ports.documents import Selection
from tests.compatibility import old_store
from tests.compatibility.killing import upgrade_with_kills
from tests.compatibility.old_store import ANSWERED, AT_ONCE, JUDGED, SAMPLES, Release1Store
from tests.compatibility.release_2_store import CAP, NIGHTS, NOTES, STEPS, Release2Store
from tests.compatibility.releases import PRESENT
from tests.support.api import PASSWORD, Api
from tests.support.command import evalbus, wait_until
from tests.support.console import HOME, Visitor
from tests.support.evals import client_for, finish, submit
from tests.support.fake_endpoint import FakeEndpoint
from tests.support.platform import settings_from
from tests.support.servers import unique_name

BACK_ENDS = [
    pytest.param(name, marks=pytest.mark.xdist_group(f"{name} store"))
    for name in ("embedded", "real")
]
LONG_ON_REAL_SERVERS = [BACK_ENDS[0], pytest.param("real", marks=pytest.mark.chaos)]
COLLECTIONS = (
    *("workspaces", "accounts", "sessions", "sign_in_attempts", "idempotency_keys", "audit"),
    *("models", "prompts", "rubrics", "adapters", "datasets", "dataset_versions", "benchmarks"),
    *("credentials", "runs", "steps", "reviews", "review_sheets", "review_overrulings"),
    *("events", "webhooks", "deliveries"),
    *("call_journal", "call_answers", "call_ledgers", "call_pools"),
)
COLLECTIONS_SINCE_2 = (  # but for `history`, which is worked out again
    *("groups", "people", "used_sign_ons", "token_use", "retention"),
    *("call_caps", "call_months", "call_receipts", "run_places"),
)
# Copies of what other documents hold, which are now looked up when they are needed.
WORKED_OUT_AGAIN = {"labelled_runs", "earlier", "format"}
CHUNKS = {"samples": SampleChunk, "answer": AnswerChunk, "score": ScoreChunk}
OWN_PROMPT = f".leaderboard[0].notes: [] is now {[str(say('history.own_prompt'))]}"


@dataclass
class ScoreLine(Score):
    position: int = 0
    repeat: int = 0


class JudgesScores(Message):
    """The product reads such a blob a line at a time."""

    scores: list[ScoreLine]


def server_on(environment, log):
    server = Service(ALL, log, environment)
    server.admin_token = environment["EVALBUS_ADMIN_TOKEN"]
    return server


@pytest.fixture(scope="class", params=BACK_ENDS)
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    environment = {"EVALBUS_ADMIN_TOKEN": unique_name() * 4, "EVALBUS_LEASE_SECONDS": "3"}
    with ExitStack() as stack:
        if request.param == "real":
            servers = map(request.getfixturevalue, ("mongo_server", "minio_server"))
            nats = stack.enter_context(Nats(folder / "nats"))
            environment |= environment_for(nats, *servers, unique_name())
        yield environment | {"EVALBUS_DATA": str(folder / "data")}


@pytest.fixture(scope="class")
def old(request, environment, tmp_path_factory):
    folder, release = tmp_path_factory.mktemp("user"), request.getfixturevalue(request.cls.release)
    with FakeEndpoint() as endpoint, request.cls.store(release, endpoint, folder) as store:
        settings = environment | store.settings() | release.environment
        with server_on(settings, folder / "old.log") as server:
            store.fill(server)
        yield store


@pytest.fixture(scope="class")
def server(environment, old):
    with server_on(environment | old.settings(), old.folder / "present.log") as server:
        yield server


@pytest.fixture
def client(server):
    with client_for(server) as client:
        yield client


def stored_shapes():
    for name in ("shared", *ALL):
        package = import_module(f"evalbus_{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    shapes = [Stored]
    for shape in shapes:
        shapes += shape.__subclasses__()
    return [shape for shape in shapes if not shape.__pydantic_generic_metadata__["parameters"]]


def losses(whole, part, place=""):
    """The places at which the whole lacks what the part has."""
    if isinstance(whole, dict) and isinstance(part, dict):
        for key, value in part.items():
            yield from losses(whole.get(key, KeyError), value, f"{place}.{key}")
    elif isinstance(whole, list) and isinstance(part, list) and len(whole) == len(part):
        for number, pair in enumerate(zip(whole, part, strict=True)):
            yield from losses(*pair, f"{place}[{number}]")
    elif whole != part:
        yield f"{place}: {part!r} is now {whole!r}"


def in_full(value):
    """As JSON, with the defaults that a struct leaves out."""
    if isinstance(value, Struct):
        value = asdict(value)
    if isinstance(value, dict):
        return {str(key): in_full(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(in_full, value))
    return json.loads(whole_json(value))


def stored_in(text):
    return {key: value for key, value in json.loads(text).items() if key not in WORKED_OUT_AGAIN}


def whole_readings(shapes, text):
    """The stored text as each type that would write all of it back.

    A type that fits moves to the front of `shapes`, since the next text is likely of it too.
    """
    for shape in list(shapes):
        try:
            content = shape.model_validate_json(text)
        except (ValidationError, EvalbusError):
            continue
        if not any(losses(json.loads(content.model_dump_json()), stored_in(text))):
            shapes.remove(shape)
            shapes.insert(0, shape)
            yield content


class AnyRelease:
    async def test_every_document_and_blob_is_read_and_written_back_whole(self, environment, old):
        async with connected(settings_from(environment)) as backends:
            _makes_its_entries_shapes = Catalogue(backends)
            shapes = stored_shapes()
            await self.upgrade(backends)
            [taken] = await backends.documents.get("run_places", ["default"])
            assert old.runs["paused"] in json.loads(taken.body)["places"]
            for collection in self.collections:
                records = await backends.documents.scan(
                    collection, Selection(after=GUARD_KEY), 9999
                )
                assert records, f"the release was to leave something in {collection}"
                for record in records:
                    filed = (
                        (each.key(), set(each.tags()))
                        for each in whole_readings(shapes, record.body)
                        if hasattr(each, "key")
                    )
                    assert any(
                        key == record.key and tags >= set(record.tags) for key, tags in filed
                    ), f"{collection}: {record}"
            keys = [blob.key async for blob in backends.blobs.scan("workspaces/")]
            for key in (key for key in keys if key.endswith(".json")):
                text = await backends.blobs.get(key)
                if chunk := CHUNKS.get(key.split("/")[4]):
                    assert not [*losses(in_full(chunk.decode(text)), stored_in(text))], key
                else:
                    fitting = [JudgesScores] if "/judge/" in key else shapes
                    assert any(whole_readings(fitting, text)), key
        kinds = {key.split("/")[4] for key in keys if "/runs/" in key}
        assert kinds >= {"plan", "samples", "answer", "score", "judge", "look", "review", "report"}

    def test_the_sdk_shows_all_that_it_showed(self, old, server):
        assert set(old.shown["runs"]) == set(old.runs) - {"killed", "agent"}
        assert all(old.shown.values())
        for webhook in old.shown["webhooks"]:  # Its path may be its secret.
            webhook["url"] = webhook["url"].replace("/ask", "/***")
        shown = old_store.show(PRESENT, server)
        assert list(losses(shown, old.shown)) == self.corrections

    def test_samples_are_searched_sorted_and_exported(self, old, client, tmp_path):
        run = old.runs["board"]
        lines = list(client.runs.samples(run))
        by_length = sorted(lines, key=lambda line: -len(line.answer))
        assert list(client.runs.samples(run, sort="-length")) == by_length
        assert lines[-1] in client.runs.samples(run, search=lines[-1].answer.upper())
        assert list(client.runs.samples(run, cause="syntax error")) == []
        saved = client.runs.export_samples(run, tmp_path / "samples.parquet")
        assert read_table(saved)["answer"].to_pylist() == [line.answer for line in lines]

    async def test_a_session_and_a_password_still_sign_in(self, old, server):
        async with httpx.AsyncClient(cookies=old.session, trust_env=False) as browser:
            assert (await browser.get(f"{server.url}{HOME}/runs")).status_code == 200
        async with Visitor(server) as visitor:
            assert (await visitor.sign_in_as("dana", PASSWORD)).url.path.startswith(HOME)

    @pytest.mark.parametrize("environment", LONG_ON_REAL_SERVERS, indirect=True, scope="class")
    async def test_every_page_opens(self, environment, server):
        async with Visitor(server) as visitor:
            await visitor.sign_in_as("dana", PASSWORD)
            pages = await visitor.crawl()
        assert len(pages) > 50
        assert [address for address, page in pages.items() if page.status_code >= 500] == []

    def test_the_killed_run_repeats_only_the_calls_that_were_in_flight(self, old, client):
        old.models.released.set()
        outcome = finish(client, old.runs["killed"])
        figures = [outcome.figure(name) for name in ("accuracy.accuracy", "judge.score")]
        assert [(each.value, each.n) for each in figures] == [(1, SAMPLES), (4, SAMPLES)]
        for model, done in (("slow", ANSWERED), ("slow-judge", JUDGED)):
            calls = Counter(map(old_store.number_in, old.calls_to(model)))
            assert calls.total() == SAMPLES + AT_ONCE
            assert [calls[number] for number in range(done)] == [1] * done

    def test_the_paused_run_is_found_by_its_file_and_resumed(self, old, server):
        file = old.write_capped_eval(calls=100)
        resumed = evalbus("run", file, "--resume", "--json", cwd=old.folder, server=server)
        assert resumed.returncode == 0, resumed.stderr
        assert json.loads(resumed.stdout)["id"] == old.runs["paused"]
        assert len(old.calls_to("capped")) == SAMPLES

    def test_a_retry_asks_for_the_failed_samples_alone(self, old, client):
        for ending in ((old.mostly_errors, SAMPLES * 3 // 4), ("completed", 0)):
            client.runs.retry(old.runs["flaky"])
            outcome = finish(client, old.runs["flaky"])
            assert (outcome.run.status, outcome.result().errors) == ending
        assert len(old.calls_to("flaky")) == SAMPLES + 2 * SAMPLES * 3 // 4

    def test_reviews_go_on_from_their_saved_marks(self, old, server, client):
        with client_for(server, old.tokens["mei"]) as reviewer:
            old_store.mark_cases(reviewer.runs.review(old.runs["in review"]), score=4).submit()
        client.runs.review(old.runs["reviewed"]).submit_second()
        for run, revision in ((old.runs["in review"], 1), (old.runs["reviewed"], 2)):
            wait_until(lambda run=run, revision=revision: client.runs.get(run).revision == revision)
            assert client.runs.report(run).results[0].figure("review.right").value == 3

    def test_a_new_run_joins_its_old_row_and_reuses_the_old_answers(self, old, client):
        calls_before = len(old.calls_to("keyed"))
        gate = {"figure": "bleu.bleu", "not_worse_than": {"run": old.runs["board"]}}
        outcome = finish(client, submit(client, old_store.BOARD_RUN | {"gates": [gate]}).id)
        assert outcome.report.gates_passed
        assert len(old.calls_to("keyed")) == calls_before
        rows = [
            (row.model, row.attempts, row.run) for row in client.benchmarks.leaderboard("board")
        ]
        assert rows == [("keyed", 2, outcome.run.id), ("old", 2, outcome.run.id)]
        before = client.runs.report(old.runs["board"]).setup
        differs = [] if before and before.version == outcome.report.setup.version else ["version"]
        for figure in ("accuracy.accuracy", "bleu.bleu", "judge.score"):
            first, second = client.runs.history(figure, model="keyed")
            assert (first.run, second.previous) == (old.runs["board"], old.runs["board"])
            assert (second.differs, second.difference.value) == (differs, 0)

    def test_stored_secrets_still_open_the_model_and_sign_the_webhook(self, old, client):
        spec = {"models": ["keyed"], "tasks": [old_store.TASK | {"dataset": "sums"}], "limit": 2}
        outcome = finish(client, submit(client, spec).id)
        assert outcome.figure("accuracy.accuracy").n == 2

        def deliveries():
            hooked = (call for call in old.endpoint.calls if not call.request.query)
            return [call for call in hooked if call.body.get("subject") == outcome.run.id]

        wait_until(deliveries)
        call = deliveries()[0]
        signed = f"{call.headers['webhook-id']}.{call.headers['webhook-timestamp']}.".encode()
        key = b64decode(old.webhook_secret.removeprefix("whsec_"))
        signature = hmac.digest(key, signed + asyncio.run(call.request.read()), "sha256")
        assert call.headers["webhook-signature"] == f"v1,{b64encode(signature).decode()}"


class TestRelease1(AnyRelease):
    release, store = "release_1", Release1Store
    collections = COLLECTIONS
    corrections = []

    async def upgrade(self, backends):
        stride = 11 if backends.settings.embedded else 41
        assert await upgrade_with_kills(backends, IN_ORDER, stride) > 20

    @pytest.mark.parametrize("language", ["en", "zh"])
    async def test_a_log_that_has_no_codes_shows_as_it_was_written(self, old, server, language):
        written = [line["message"] for line in old.shown["runs"]["flaky"]["log"]]
        async with Visitor(server) as visitor:
            await visitor.sign_in(server.admin_token)
            visitor.cookies.set("evalbus_language", language)
            page = unescape((await visitor.get(f"runs/{old.runs['flaky']}")).text)

        assert len(written) > 2 and ("日志" in page) == (language == "zh")
        assert [message for message in written if f"<td>{message}</td>" not in page] == []

    async def test_a_run_has_what_it_did_not_record(self, old, server, client):
        run = client.runs.get(old.runs["board"])
        assert {headline.kind for headline in run.summary.headlines} == {"share"}
        async with Api(server) as api:
            spent = await api.ok("GET", f"runs/{run.id}/spending")
        assert spent["calls"] == 3 * SAMPLES  # one model's answers, and verdicts on two

    def test_a_board_with_no_baseline_says_that_it_cannot_rank(self, client):
        rows = list(client.benchmarks.leaderboard("pairs"))
        assert [(row.value, "cannot rank" in row.notes[0]) for row in rows] == [(None, True)] * 4

    def test_a_file_that_was_misread_is_read_again(self, old, client):
        assert next(client.runs.samples(old.runs["big5"])).reference != "玉山"
        outcome = finish(client, submit(client, old_store.BIG5_EVAL, old_store.BIG5_FILES).id)
        assert outcome.samples[0].reference == "玉山"


class TestRelease2(AnyRelease):
    release, store = "release_2", Release2Store
    collections = (*COLLECTIONS, *COLLECTIONS_SINCE_2)
    corrections = [
        # A history's differences are worked out again, and have Tango's interval.
        ".history[1].difference.low: -0.05764599954529571 is now -0.10717919825583522",
        ".history[1].difference.high: 0.05764599954529571 is now 0.10717919825583522",
        ".history[2].differs: ['data'] is now []",  # Only answers differ.
        ".history[2].difference.low: -0.6479898838433538 is now -0.6636911713076188",
        ".history[2].difference.high: -0.29318658674488157 is now -0.33630882869306333",
        OWN_PROMPT,
    ]

    async def upgrade(self, backends):
        await upgrade(backends)

    def test_its_own_notes_on_a_dataset_still_have_their_chinese(self, client):
        shown = [worded(note, "zh") for note in client.datasets.get("sums").notes]
        assert shown == ["Mine.", *(worded(note, "zh") for note in NOTES)]

    def test_killed_conversations_go_on_in_their_sessions(self, old, client):
        outcome = finish(client, old.runs["agent"])
        figures = [outcome.figure(name) for name in ("accuracy.accuracy", "environment.reward")]
        assert [(each.value, each.n) for each in figures] == [(1, AT_ONCE)] * 2
        assert len(old.calls_to("agent")) == AT_ONCE * (STEPS + 1) + AT_ONCE
        uses = Counter((use.session, use.name) for use in old.tools.uses)
        assert sorted(uses.values()) == [1, 1] * AT_ONCE + [STEPS] * AT_ONCE

    def test_a_rescore_asks_no_unchanged_judge_again(self, old, client):
        run, calls = old.runs["revised"], len(old.endpoint.calls)
        task = {"name": "t", "metrics": ["f1"], "judges": old.judges()}
        client.runs.rescore(run, {"tasks": [task]})
        outcome = finish(client, run)
        assert [outcome.figure(f"{name}.score").value for name in ("panel", "graded")] == [4, 1]
        assert [call.model for call in old.endpoint.calls[calls:] if call.model] == []
        results = (client.runs.report(run, revision=number).results[0] for number in (1, 2, 3))
        assert [sorted(result.metrics) for result in results] == [
            ["accuracy", "panel"],
            ["accuracy", "graded", "panel"],
            ["f1", "graded", "panel"],
        ]

    def test_a_new_report_on_the_old_scores_has_the_same_figures(self, old, client):
        run, calls = old.runs["every way"], len(old.endpoint.calls)
        before = finish(client, run)
        task = {"name": "t", "metrics": ["accuracy", "bleu", "f1"], "judges": old.judges_of_turns()}
        client.runs.rescore(run, {"tasks": [task]})
        after = finish(client, run)

        assert [call.model for call in old.endpoint.calls[calls:] if call.model] == []
        assert after.result().metrics.pop("f1")
        assert after.result().metrics == before.result().metrics
        assert before.figure("turns.score_by_mild_turn_2").n == 3
        assert before.figure("grounded.no_claims").value == 1
        assert (after.result().errors, after.result().unanswered) == (1, 0)
        assert [line.verdicts for line in after.samples] == [e.verdicts for e in before.samples]

    def test_the_next_night_joins_the_history(self, old, client):
        outcome = finish(client, submit(client, *old.night(wrong=0)).id)
        assert outcome.report.gates_passed
        for figure in ("accuracy.accuracy", "graded.score"):
            points = list(client.runs.history(figure, model="bot"))
            assert [each.run for each in points] == [*map(old.runs.get, NIGHTS), outcome.run.id]
            assert "scoring" not in points[-1].differs and points[-1].difference.n == SAMPLES

    def test_the_months_spending_goes_on_under_its_cap(self, old, client):
        spent = client.spending.get()
        client.spending.set_cap({"calls": spent.total.calls + 5})
        spec = {"models": [old.endpoint.model("late")], "tasks": [old_store.TASK]}
        outcome = finish(client, submit(client, spec, old_store.FILES).id)
        client.runs.cancel(outcome.run.id)  # Or it would go on under the old cap.
        client.spending.set_cap({"calls": CAP})
        assert (outcome.run.status, outcome.run.pause.by) == ("paused", "workspace")
        assert 0 < len(old.calls_to("late")) <= 5
        assert "grader" in [line.name for line in spent.by_model]

    def test_a_person_and_a_limited_token_keep_their_access(self, old, server, client):
        for session in (old.persons_session, old.sign_on(server)):
            page = httpx.get(f"{server.url}{HOME}/runs", cookies=session, trust_env=False)
            assert page.status_code == 200
        assert [person.name for person in client.people.list()] == ["ann"]
        with client_for(server, old.tokens["limited"]) as viewer:
            assert viewer.runs.get(old.runs["flaky"]).keep
