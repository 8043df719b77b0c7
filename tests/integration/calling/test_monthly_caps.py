"""A workspace's monthly cap, and the count of what it spent."""

import asyncio
from dataclasses import dataclass

import pytest

from evalbus import ForbiddenError, InvalidInputError
from evalbus_registry import spending
from evalbus_registry.catalogue.entries import Catalogue
from evalbus_registry.runs.capped import CappedRuns
from evalbus_registry.runs.commands import RunCommands
from evalbus_registry.runs.store import RunStore
from evalbus_shared.calling.budget import monthly_budget
from evalbus_shared.calling.budget.monthly_budget import MonthlyBudget
from evalbus_shared.calling.job import Section
from evalbus_shared.calling.journal import Journal, JournalEntry
from evalbus_shared.calling.scheduler import Scheduler
from evalbus_shared.calling.session import CallResult
from evalbus_shared.domain.chat import Completion
from evalbus_shared.domain.costs import Cost
from evalbus_shared.domain.errors import UnavailableError
from evalbus_shared.platform.store.months import Months, StoredCaps, month_key, this_month
from tests.support.calling import (
    echo_and_judge,
    echo_eval,
    endpoint_for,
    held_until,
    questions,
    run_echo,
    submit_echo,
    until,
)
from tests.support.command import wait_until
from tests.support.console import Visitor
from tests.support.evals import client_for, finish, finish_eval, run_eval, sdk, submit
from tests.support.fake_protocols import Say

PRICE = {"input": 1, "output": 2}
TOKENS, COST = 100, 0.00014  # of one call
CONCURRENCY = 4


def metered(call):
    return Say(echo_and_judge(call), usage=(60, 40))


def calls_by_name(lines):
    return {line.name: line.calls for line in lines}


async def resumed(platform, outcome):
    await sdk(platform).runs.resume(outcome.run.id)
    return await finish_eval(platform, outcome.run.id)


def test_two_runners_and_three_runs_pass_a_cap_by_no_more_than_the_calls_in_flight(
    idle_cluster, endpoint
):
    # No runner has slots enough for all the calls, so both must take part.
    environment = {"EVALBUS_MAX_CALLS": str(2 * CONCURRENCY), "EVALBUS_LEASE_SECONDS": "3"}
    cluster = idle_cluster.start(environment, runner=2, judge=0, review=0)
    in_flight = 3 * CONCURRENCY
    is_held = True

    async def reply(call):
        await until(lambda: not is_held)
        return metered(call)

    def start(name):
        model = endpoint.model(name, price=PRICE, limits={"concurrency": CONCURRENCY})
        return submit(client, *echo_eval(model, questions(300))).id

    def calls_once_paused():
        ended = [client.runs.wait(run, timeout=60) for run in runs]
        assert [(run.status, run.pause.by) for run in ended] == [("paused", "workspace")] * 3
        return len(endpoint.calls)

    endpoint.script, endpoint.delay = reply, 0.005
    with client_for(cluster) as client:
        client.spending.set_cap({"calls": 100})
        runs = [start(name) for name in "abc"]
        wait_until(lambda: endpoint.in_flight > 2 * CONCURRENCY)
        is_held = False
        assert calls_once_paused() == 100
        client.spending.set_cap({"tokens": 200 * TOKENS})
        assert 200 <= calls_once_paused() <= 200 + in_flight
        client.spending.set_cap({"cost": 300 * COST})
        assert 300 <= calls_once_paused() <= 300 + in_flight
        spent, sent = client.spending.get().total, len(endpoint.calls)
        assert (spent.calls, spent.tokens) == (sent, sent * TOKENS)
        assert spent.cost == pytest.approx(sent * COST)

        is_held = True
        client.spending.set_cap({"calls": 2000})
        wait_until(lambda: endpoint.in_flight > 2 * CONCURRENCY)
        cluster.services["runner"][0].kill()
        is_held = False
        assert [finish(client, run).figure("accuracy.accuracy").n for run in runs] == [300] * 3
        spent = client.spending.get().total
    # The killed runner got no replies, so each of the 900 that came is counted once.
    assert spent.tokens == 900 * TOKENS
    assert 900 <= spent.calls <= len(endpoint.calls) <= 900 + in_flight


async def test_every_call_is_counted_by_model_and_member_and_a_deletion_refunds_nothing(
    embedded_platform, endpoint
):
    endpoint.script = metered
    admin = sdk(embedded_platform)
    ann = sdk(embedded_platform, (await admin.tokens.create("ann", "developer")).token)
    model, judge = endpoint.model("bot", price=PRICE), endpoint.model("judge")
    run = (await run_echo(embedded_platform, model, questions(5), judge=judge)).run
    second = {"name": "echo", "judge": {"model": endpoint.model("second")}}
    await ann.runs.rescore(run, {"tasks": [second]})
    await finish_eval(embedded_platform, run.id)
    await ann.models.create(model)
    assert (await ann.models.test("bot")).ok
    await admin.runs.delete(run)

    spent = await ann.spending.get()
    assert calls_by_name(spent.by_model) == {"bot": 6, "judge": 5, "second": 5}
    assert calls_by_name(spent.by_member) == {"admin": 10, "ann": 6}
    assert (spent.total.calls, spent.total.tokens) == (len(endpoint.calls), 16 * TOKENS)
    assert (spent.total.cost, spent.total.unpriced_calls) == (pytest.approx(6 * COST), 10)
    assert [line.cost for line in spent.by_model[1:]] == [None, None]
    assert (await ann.spending.get("2001-01")).total.calls == 0
    await admin.workspaces.create("other")
    assert (await sdk(embedded_platform, workspace="other").spending.get()).total.calls == 0

    await admin.spending.set_cap({"calls": 16})
    assert "cap of 16 calls" in (await ann.models.test("bot")).error
    assert len(endpoint.calls) == 16


async def test_a_simulated_user_counts_against_the_cap(embedded_platform, endpoint):
    spec, files = echo_eval(endpoint.model("bot"), ["hello"])
    user = {"model": endpoint.model("customer"), "prompt": "Keep talking."}
    spec["tasks"][0]["user"] = user
    await sdk(embedded_platform).spending.set_cap({"calls": 6})

    with client_for(embedded_platform) as client:
        run = await asyncio.to_thread(submit, client, spec, files)

    assert (await finish_eval(embedded_platform, run.id)).run.status == "paused"
    spent = await sdk(embedded_platform).spending.get()
    assert calls_by_name(spent.by_model) == {"bot": 3, "customer": 3}


async def test_an_admin_cannot_lift_the_ceiling_and_the_next_month_starts_afresh(
    embedded_platform, endpoint, monkeypatch
):
    administrator = sdk(embedded_platform)
    admin = sdk(embedded_platform, (await administrator.tokens.create("boss", "admin")).token)
    await administrator.spending.set_ceiling({"calls": 10})
    with pytest.raises(ForbiddenError):
        await admin.spending.set_ceiling({})
    await admin.spending.set_cap({"calls": 1000})

    paused = await run_echo(embedded_platform, endpoint.model(), questions(25))
    assert f"ceiling of 10 calls for {this_month()} is spent" in paused.run.pause.reason
    assert (paused.figure("accuracy.accuracy").n, paused.result().errors) == (10, 0)
    assert (await resumed(embedded_platform, paused)).run.status == "paused"
    assert len(endpoint.calls) == 10

    await administrator.spending.set_ceiling({"calls": 15})
    paused = await finish_eval(embedded_platform, paused.run.id)
    assert paused.figure("accuracy.accuracy").n == 15
    assert (await admin.spending.get()).used_up == "ceiling"

    backends = embedded_platform.backends
    runs = RunStore(backends)
    capped = CappedRuns(backends, runs, RunCommands(backends, Catalogue(backends), runs))
    await capped.resume_those_with_room()
    assert (await admin.runs.get(paused.run.id)).revision == paused.run.revision
    for module in (monthly_budget, spending):
        monkeypatch.setattr(module, "this_month", lambda: "2999-01")
    await capped.resume_those_with_room()
    done = await finish_eval(embedded_platform, paused.run.id)
    assert (done.run.status, done.run.pause) == ("completed", None)
    assert sorted(endpoint.prompts) == sorted(questions(25))
    assert (await admin.spending.get(this_month())).total.calls == 15
    assert (await admin.spending.get("2999-01")).total.calls == 10
    raised = next(entry for entry in await admin.audit() if entry.action == "set_ceiling")
    assert [(each.key, each.before, each.after) for each in raised.changes] == [("calls", 10, 15)]


async def test_runs_go_on_by_themselves_once_there_is_room_and_stay_their_submitters(
    embedded_platform, endpoint
):
    admin = sdk(embedded_platform)
    ann = sdk(embedded_platform, (await admin.tokens.create("ann", "developer")).token)
    await admin.spending.set_ceiling({"calls": 6})
    await admin.spending.set_cap({"calls": 6})

    async def paused(prefix, **keys):
        rows = [{"input": each, "reference": each} for each in questions(10, prefix)]
        task = {"name": "echo", "rows": rows, "metrics": ["accuracy"]}
        spec = {"name": prefix, "models": [endpoint.model()], "tasks": [task], **keys}
        return await ann.runs.wait(await ann.runs.create(spec))

    by_budget = await paused("thrifty", budget={"calls": 2})
    by_cap, unwanted = await paused("wanted"), await paused("unwanted")
    await ann.runs.cancel(unwanted)
    assert (by_budget.pause.goes_on, by_cap.pause.goes_on) == (False, True)

    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        page = await visitor.send_form("spending/cap", {"calls": "100"})
        assert "ceiling is spent" in page.text and "cap is spent" not in page.text
        assert by_cap.id in page.text and by_budget.id not in page.text
        assert (await ann.runs.get(by_cap.id)).revision == by_cap.revision
        page = (await visitor.get(f"runs/{by_cap.id}")).text
        assert "goes on by itself" in page and "/resume" not in page
        page = await visitor.send_form(f"runs/{by_budget.id}/resume", {"budget.calls": "2"})
        assert page.status_code == 422 and "would pause again at once" in page.text

        page = await visitor.send_form("spending/ceiling", {"calls": "100"})
        assert "is spent" not in page.text and by_cap.id not in page.text

    ended = [(await ann.runs.wait(run)).status for run in (by_cap, by_budget, unwanted)]
    assert ended == ["completed", "paused", "cancelled"]
    assert calls_by_name((await ann.spending.get()).by_member) == {"ann": 12}


async def test_a_run_whose_function_has_gone_says_that_it_must_be_resumed(embedded_platform):
    client = sdk(embedded_platform)
    await client.spending.set_cap({"calls": 1})
    task = {"name": "t", "rows": [{"input": "q", "reference": "1"}] * 3, "metrics": ["accuracy"]}

    def run_and_leave():
        with client_for(embedded_platform) as own:
            return own.runs.wait(own.runs.create({"models": [lambda row: "1"], "tasks": [task]}))

    run = await asyncio.to_thread(run_and_leave)
    await client.spending.set_cap({})

    run = await client.runs.get(run.id)
    assert (run.status, run.pause.goes_on) == ("paused", False)
    assert "cannot go on by itself" in (await client.runs.log(run))[-1].message


@pytest.mark.parametrize("before", [{}, {"calls": 100_000}], ids=["no cap", "high cap"])
async def test_a_run_submitted_after_a_cap_was_lowered_never_goes_by_the_old_one(
    embedded_platform, endpoint, monkeypatch, before
):
    joined, slow_reads, is_slow, join = set(), [], False, MonthlyBudget.join

    class SlowMonths(Months):
        async def caps_of(self, workspace):
            caps = await super().caps_of(workspace)
            if is_slow:  # What it read is outdated by the time that it arrives.
                slow_reads.append(caps)
                await until(lambda: len(joined) == 2)
                await asyncio.sleep(0.2 if len(slow_reads) <= 2 else 0)
            return caps

    def join_and_tell(month, channel):
        joined.add(channel.run)
        join(month, channel)

    monkeypatch.setattr(monthly_budget, "Months", SlowMonths)
    monkeypatch.setattr(MonthlyBudget, "join", join_and_tell)
    endpoint.delay, spending = 0.02, sdk(embedded_platform).spending
    await spending.set_cap(before)
    early = endpoint.model("early", limits={"concurrency": 1})
    await submit_echo(embedded_platform, early, questions(200))
    await until(lambda: endpoint.calls)
    is_slow = True
    await until(lambda: slow_reads)

    await spending.set_cap({"calls": len(endpoint.calls) + 5})
    late = await run_echo(embedded_platform, endpoint.model("late"), questions(32))

    assert sum(call.model == "late" for call in endpoint.calls) <= 5
    assert (late.run.status, late.run.pause.by) == ("paused", "workspace")


async def test_a_cap_on_cost_stops_and_refuses_a_model_without_a_price(embedded_platform, endpoint):
    endpoint.script = held_until(lambda _: is_capped)
    is_capped, endpoint.delay = False, 0.02
    model = endpoint.model("bot", limits={"concurrency": 1})
    run = await submit_echo(embedded_platform, model, questions(2000))
    await until(lambda: endpoint.calls)
    await sdk(embedded_platform).spending.set_cap({"cost": 5})
    is_capped = True

    paused = (await finish_eval(embedded_platform, run.id)).run
    assert "cannot count the calls to 'bot'" in paused.pause.reason
    priced = endpoint.model(price=PRICE)
    with pytest.raises(InvalidInputError, match="cannot count the calls to 'judge'"):
        await submit_echo(embedded_platform, priced, ["q"], judge=endpoint.model("judge"))
    free = await run_echo(embedded_platform, endpoint.model(price={"input": 0}), ["q"])
    assert free.run.status == "completed"


async def test_the_run_and_the_page_say_what_a_cap_on_cost_cannot_see(embedded_platform, endpoint):
    endpoint.script = metered
    admin = sdk(embedded_platform)
    await run_echo(embedded_platform, endpoint.model("bot", price=PRICE), questions(2))
    await admin.spending.set_cap({"cost": 5})
    free = endpoint.model("bot", price={"input": 0, "output": 0})
    half = endpoint.model("judge", price={"input": 1})

    outcome = await run_echo(embedded_platform, free, questions(3), judge=half, budget={"cost": 1})

    said = [note.partition(", whose")[0] for note in outcome.report.notes if "count the" in note]
    assert said == [
        "`budget.cost` does not count the calls to bot",
        "`budget.cost` does not count the output tokens of judge",
        "The workspace's monthly cap on cost does not count the calls to bot",
        "The workspace's monthly cap on cost does not count the output tokens of judge",
    ]
    [bot] = (line for line in (await admin.spending.get()).by_model if line.name == "bot")
    assert (bot.calls, bot.free_calls) == (5, 3)
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in((await admin.tokens.create("boss", "admin")).token)
        assert "a cap on cost cannot see: 3" in (await visitor.get("spending")).text


async def test_a_cap_that_a_resume_or_a_rescore_meets_says_it_too(embedded_platform, endpoint):
    endpoint.script = metered
    runs, model = sdk(embedded_platform).runs, endpoint.model("bot", price=PRICE)
    spec, files = echo_eval(model, questions(3), budget={"calls": 1})
    spec["models"].append(endpoint.model("other"))
    paused = (await run_eval(embedded_platform, spec, files)).run

    await runs.resume(paused.id, budget={"cost": 1})
    [note] = (await finish_eval(embedded_platform, paused.id)).report.notes
    assert "does not count the calls to other" in note

    judge = {"model": endpoint.model("judge", price={"input": 0})}
    await runs.rescore(paused.id, {"tasks": [{"name": "echo", "judge": judge}]})
    same, new = (await finish_eval(embedded_platform, paused.id)).report.notes
    assert same == note and "does not count the calls to judge" in new


async def test_the_console_sets_a_cap_and_says_in_chinese_why_a_run_paused(
    embedded_platform, endpoint
):
    endpoint.script = metered
    boss = await sdk(embedded_platform).tokens.create("boss", "admin")
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(boss.token)
        assert (await visitor.send_form("spending/ceiling", {"calls": "9"})).status_code == 403
        await visitor.send_form("spending/cap", {"calls": "3"})
        stale = await visitor.send_form("spending/cap", {"calls": "4", "_revision": "old"})
        assert "Now saved: 3" in stale.text
        paused = await run_echo(embedded_platform, endpoint.model("bot", price=PRICE), questions(5))
        page = (await visitor.get("spending")).text
        assert all(text in page for text in ("cap is spent", ">bot<", ">300<", ">0.0004<"))
        visitor.cookies.set("evalbus_language", "zh")
        assert "上限（3 次调用）已用完" in (await visitor.get(f"runs/{paused.run.id}")).text


@dataclass
class Waiting:
    waiting: int
    in_flight: int = 0


async def test_a_write_whose_reply_was_lost_is_counted_once(backends, endpoint, monkeypatch):
    month = MonthlyBudget(backends, "process", "w")
    line = month.line_for("ann", endpoint_for(endpoint))
    insert = backends.documents.insert

    async def insert_unheard(*arguments):
        await insert(*arguments)
        raise UnavailableError("the reply was lost")

    month.start_call(line)
    month.end_call(line, 7, Cost())
    with monkeypatch.context() as patch:
        patch.setattr(backends.documents, "insert", insert_unheard)
        with pytest.raises(UnavailableError):
            await month.save()
    month.start_call(line)
    month.end_call(line, 5, Cost())
    await month.save()

    ledger = await Months(backends.documents).ledgers.get(month_key("w", this_month()))
    assert [(each.calls, each.tokens) for each in ledger.lines] == [(2, 12)]


async def test_under_a_cap_a_call_is_counted_by_the_time_it_is_in_the_journal(
    embedded_backends, endpoint
):
    months, journal = Months(embedded_backends.documents), Journal(embedded_backends.documents)
    await months.caps.add(StoredCaps(workspace="w", cap={"tokens": 1000}))
    month = MonthlyBudget(embedded_backends, "process", "w")
    Scheduler(embedded_backends, journal).months.held["w"] = month  # so no timer renews it
    await month.renew()
    line = month.line_for("ann", endpoint_for(endpoint))
    month.start_call(line)
    month.end_call(line, 7, Cost())
    result = CallResult(Completion(value="yes"))
    journal.add(JournalEntry(Section("w/r/", 0), "0/0", "request", result, 3, None, 0))

    await journal.flush()

    ledger = await months.ledgers.get(month_key("w", this_month()))
    assert [(each.calls, each.tokens) for each in ledger.lines] == [(1, 7)]


async def test_what_a_killed_process_had_reserved_is_waited_for_and_then_free(
    embedded_backends, endpoint
):
    months = Months(embedded_backends.documents)
    await months.caps.add(StoredCaps(workspace="w", cap={"calls": 1}))
    killed, living = (MonthlyBudget(embedded_backends, name, "w") for name in ("killed", "living"))
    for each in (killed, living):
        each.join(Waiting(1))
        await each.renew()
    assert (killed.can_spend(None), living.can_spend(None)) == (True, False)
    assert living.refusal(living.line_for("ann", endpoint_for(endpoint))) is None

    def lapse(ledger):
        ledger.spenders["killed"].until -= embedded_backends.settings.lease_seconds

    await months.ledgers.update(month_key("w", this_month()), lapse)
    await living.renew()
    assert living.can_spend(None)
