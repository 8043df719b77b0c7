"""What a run is held against: which samples, which scoring, and which earlier run."""

from random import Random

import pytest

from evalbus import ConflictError, InvalidInputError
from tests.integration.reports.specs import ACCURACY, offline, quiz, run, saved_report
from tests.support.console import Visitor
from tests.support.evals import finish_eval, run_eval, sdk

MAIN = {"branch": "main"}
BOT = {"name": "bot", "protocol": "offline", "field": "said"}


def log(questions, is_right=lambda n: True, **columns):
    """Rows with no id. A rule that gives None leaves the answer out, which is an error."""
    rows = []
    for number in questions:
        row = {"input": f"question {number}", "reference": "yes", **columns}
        if is_right(number) is not None:
            row["said"] = "yes" if is_right(number) else "no"
        rows.append(row)
    return rows


def gate(**keys):
    return {"figure": ACCURACY, "not_worse_than": {"labels": MAIN}, "margin": 0.05} | keys


async def night(platform, rows, task_keys=None, **spec):
    spec = {"labels": MAIN, "gates": [gate()]} | spec
    return await run(platform, [BOT], rows, task_keys, **spec)


def gate_of(outcome):
    [result] = outcome.report.gates
    return result


def baseline_of(outcome):
    return gate_of(outcome).not_worse_than.partition("@")[2]


async def last_point(platform, figure=ACCURACY):
    return (await sdk(platform).runs.history(figure))[-1]


async def test_a_dropped_row_hides_no_drop(platform):
    first = await night(platform, log(range(600)))
    second = await night(platform, log([*range(250), *range(251, 600)], lambda n: n < 450))

    result = gate_of(second)
    assert (result.outcome, result.measured.n) == ("failed", 599)
    assert result.measured.value == pytest.approx(-150 / 599)
    [told] = second.run.summary.worse
    assert (told.previous, told.paired) == (first.run.id, True)
    worse = await sdk(platform).runs.changed_samples(second.run, first.run, only="worse")
    assert [(each.position, each.other_position) for each in worse] == [
        (n - 1, n) for n in range(450, 600)
    ]


def numbered(rows, column):
    return [row | {column: number} for number, row in enumerate(rows)]


def without_input(rows):
    return [{("premise" if k == "input" else k): v for k, v in row.items()} for row in rows]


def one_input(rows):
    return [row | {"input": "Is it so?", "passage": row["input"]} for row in rows]


def recorded(rows):
    def chat(row):
        asked = {"role": "user", "content": row["input"]}
        return [asked, {"role": "assistant", "content": row["said"]}]

    return [{"chat": chat(row), "reference": "yes"} for row in rows]


SHAPES = {
    "ids that count the rows": lambda rows: numbered(rows, "id"),
    "a time that differs": lambda rows: [row | {"at": f"day {len(rows)}"} for row in rows],
    "no input column": without_input,
    "no input column, and an index": lambda rows: numbered(without_input(rows), "Unnamed: 0"),
    "one input, and a passage each": one_input,
    "only an id": lambda rows: [
        {"id": row["input"], "reference": "yes", "said": row["said"], "ms": len(rows)}
        for row in rows
    ],
    "recorded conversations": recorded,
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_rows_pair_by_what_tells_them_apart(embedded_platform, shape):
    model = {"name": "bot", "protocol": "offline", "transcript": "chat"}
    models = [model if shape == "recorded conversations" else BOT]
    before = SHAPES[shape](log(range(100), lambda n: n % 2))
    after = SHAPES[shape](log(range(97, 3, -1), lambda n: n % 2 and n > 30))
    runs = [(await run(embedded_platform, models, rows)).run for rows in (after, before)]

    comparisons = (await sdk(embedded_platform).runs.compare(*runs)).comparisons

    [compared] = (each for each in comparisons if each.figure == ACCURACY)
    assert (compared.n, compared.better_samples, compared.worse_samples) == (94, 0, 13)


def asking(wording):
    return lambda rows: [row | {"input": wording(row["input"])} for row in rows]


def logged_twice(rows):
    """Each call has its own time and trace. A passage tells the questions apart."""
    return [
        row | {"createdAt": f"2027-01-02 {len(rows)}:{n}", "trace_id": f"ab{len(rows)}-{n}"}
        for n, row in enumerate(one_input(rows) * 2)
    ]


def with_number(written):
    return lambda rows: [
        row | {"input": "Is it odd?", "n": written(row["input"].split()[1]), "note": None}
        for row in rows
    ]


RESAVED = {
    "blank space": (asking("{}\nWhy?".format), asking(" {}\r\nWhy?\u00a0".format)),
    "accents": (asking("caf\u00e9 {}".format), asking("cafe\u0301 {}".format)),
    "a text as a message": (list, asking(lambda text: [{"role": "user", "content": text}])),
    "numbers as text": (with_number(int), with_number(str)),
    "repeats with times and traces": (logged_twice, logged_twice),
}


@pytest.mark.parametrize("change", RESAVED)
async def test_rows_pair_however_they_were_saved(embedded_platform, change):
    before, after = RESAVED[change]
    await night(embedded_platform, before(log(range(100))))
    second = await night(embedded_platform, after(log(range(89, -1, -1), lambda n: n >= 27)))

    result = gate_of(second)
    assert (result.outcome, result.measured.n) == ("failed", 90)
    assert result.measured.value == pytest.approx(-0.3)


async def test_a_sentence_under_the_name_of_a_log_column_tells_rows_apart(embedded_platform):
    def tagging(rows):
        return [row | {"input": "Tag it", "tokens": f"all of {row['input']}"} for row in rows]

    await night(embedded_platform, tagging(log(range(100))))
    second = await night(embedded_platform, tagging(log(range(90), lambda n: n >= 27)))

    assert (gate_of(second).outcome, gate_of(second).measured.n) == ("failed", 90)


async def test_a_whole_number_pairs_with_itself_saved_as_a_float(embedded_platform):
    def sums(as_saved):
        return [{"input": f"{n} + 0", "reference": as_saved(n), "said": str(n)} for n in range(100)]

    await night(embedded_platform, sums(int), {"metrics": ["number"]}, gates=[])
    gates = [gate(figure="number.accuracy")]
    second = await night(embedded_platform, sums(float), {"metrics": ["number"]}, gates=gates)

    assert (gate_of(second).outcome, gate_of(second).measured.n) == ("passed", 100)


async def test_copies_of_a_row_count_once_and_the_one_that_changed_is_shown(embedded_platform):
    first = await night(embedded_platform, log(range(100)))
    rows = log([*range(100), *[0] * 900], lambda n: n < 80) + log([1], lambda n: False)
    second = await night(embedded_platform, rows)

    result = gate_of(second)
    assert (result.outcome, result.measured.n) == ("failed", 100)
    assert result.measured.value == pytest.approx(-0.205)
    assert (result.coverage.compared, result.coverage.samples) == (1001, 1001)
    worse = await sdk(embedded_platform).runs.changed_samples(second.run, first.run)
    assert (worse[0].position, worse[0].answer, worse[0].score) == (1000, "no", 0.5)


async def test_a_gate_cannot_pass_on_a_part_of_the_samples(embedded_platform, tmp_path):
    client = sdk(embedded_platform)
    first = await night(embedded_platform, log(range(180)))
    named = {"gates": [gate(not_worse_than={"run": first.run.id})], "labels": {}}
    enough, too_few, worse = [
        await night(embedded_platform, rows, **named)
        for rows in (log(range(200)), log(range(201)), log(range(400), lambda n: n > 60))
    ]

    results = list(map(gate_of, (enough, too_few, worse)))
    assert [each.outcome for each in results] == ["passed", "undecided", "failed"]
    for result, samples in zip(results, (200, 201, 400), strict=True):
        assert f"180 of {samples} samples" in result.reason
    for form in ("md", "html", "xml"):
        saved = await saved_report(embedded_platform, too_few, tmp_path / f"report.{form}")
        assert "180 of 201 samples" in saved
    [compared] = (await client.runs.compare(too_few.run, first.run)).comparisons
    assert (compared.coverage.compared, compared.coverage.samples) == (180, 201)
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        for page in ("report", f"compare?other={first.run.id}"):
            assert "180 of 201 samples" in (await visitor.get(f"runs/{too_few.run.id}/{page}")).text
        assert "200 of 201 samples" in (await visitor.get("history")).text


async def test_a_baseline_model_that_mostly_failed_lets_no_gate_pass(embedded_platform, tmp_path):
    rows = quiz(400, old=lambda n: n < 240 or None, new=lambda n: n < 240)
    gates = [gate(model="new", not_worse_than="old")]
    outcome = await run(embedded_platform, offline("new", "old"), rows, gates=gates)

    assert gate_of(outcome).outcome == "undecided"
    assert "240 of 400 samples" in gate_of(outcome).reason
    for form in ("md", "html"):
        saved = await saved_report(embedded_platform, outcome, tmp_path / f"report.{form}")
        assert saved.count("240 of 400 samples") == 2  # the gate, and the two models' difference


@pytest.mark.parametrize("trial", [{"limit": 3}, {"sample": 150}])
async def test_a_trial_hides_no_drop(platform, trial):
    good = log(range(200), lambda n: n % 10)
    first = await night(platform, good)
    await night(platform, good, **trial)
    third = await night(platform, log(range(200), lambda n: n % 10 and n >= 62))

    assert (gate_of(third).outcome, baseline_of(third)) == ("failed", first.run.id)
    assert [each.previous for each in third.run.summary.worse] == [first.run.id]
    point = await last_point(platform)
    assert (point.change, point.previous, point.differs) == ("worse", first.run.id, [])
    async with Visitor(platform) as visitor:
        await visitor.sign_in(platform.admin_token)
        assert (
            f"worse than in run {first.run.id}" in (await visitor.get(f"runs/{third.run.id}")).text
        )


async def test_another_dataset_of_the_same_size_is_passed_over(embedded_platform):
    first = await night(embedded_platform, log(range(100)))
    await night(embedded_platform, log(range(500, 600)))
    third = await night(embedded_platform, log(range(100), lambda n: n > 30))

    assert (gate_of(third).outcome, baseline_of(third)) == ("failed", first.run.id)
    assert (await last_point(embedded_platform)).previous == first.run.id


async def test_a_branch_is_held_against_the_runs_that_its_gate_names(embedded_platform):
    bad = log(range(100), lambda n: n > 30)
    first = await night(embedded_platform, log(range(100)))
    await night(embedded_platform, bad, labels={"branch": "idea"})
    merged = await night(embedded_platform, bad)

    assert [each.previous for each in merged.run.summary.worse] == [first.run.id]
    assert (await last_point(embedded_platform)).previous == first.run.id


async def test_weeks_of_traffic_get_an_unpaired_test(embedded_platform):
    source = "def score(row, answer):\n    return int(answer)"
    metric = {"label": "stars", "adapter": {"source": source}, "range": [1, 5], "better": "higher"}
    unpaired = gate(figure="stars.score", margin=0.4, paired=False)
    gates = [unpaired, unpaired | {"category": "web"}, gate(figure="stars.score")]

    async def week(number, web, app, **spec):
        rows = [
            {"input": f"{number} {name} {n}", "category": name, "said": str(stars[n % len(stars)])}
            for name, stars in {"web": web, "app": app}.items()
            for n in range(100)
        ]
        keys = {"metrics": [metric]}
        return await night(embedded_platform, rows, keys, **{"gates": gates} | spec)

    await week(1, web=[4, 5], app=[5, 4])
    second = await week(2, web=[5, 4], app=[4, 5])
    await week(3, web=[1], app=[1], limit=3, gates=[])
    third = await week(3, web=[4, 5], app=[1, 2])

    assert [each.outcome for each in second.report.gates] == ["passed", "passed", "undecided"]
    whole, web, paired = third.report.gates
    assert (whole.outcome, whole.measured.value, whole.paired) == ("failed", -1.5, False)
    assert (web.outcome, web.measured.value) == ("passed", 0)
    assert "unpaired" in whole.reason and "`paired: false`" in paired.reason
    [told] = third.run.summary.worse
    assert (told.previous, told.paired, told.difference) == (second.run.id, False, -1.5)
    points = await sdk(embedded_platform).runs.history()
    assert [(p.change, p.paired) for p in (points[1], points[3])] == [
        (None, False),
        ("worse", False),
    ]
    async with Visitor(embedded_platform) as visitor:
        await visitor.sign_in(embedded_platform.admin_token)
        assert "Unpaired" in (await visitor.get("history")).text


@pytest.mark.parametrize("baseline", [{"min": 0.5}, {"not_worse_than": "b"}])
async def test_only_a_gate_on_an_earlier_run_is_unpaired(embedded_platform, baseline):
    gates = [{"figure": ACCURACY, "paired": False, **baseline}]
    with pytest.raises(InvalidInputError, match="against an earlier run"):
        await run(embedded_platform, offline("a", "b"), quiz(2, a=bool, b=bool), gates=gates)


async def test_a_judge_that_a_header_chooses_is_other_scoring(embedded_platform, endpoint):
    endpoint.script = lambda call: "PASS" if call.headers["X-Model"] == "kind" else "FAIL"
    figure = "graded.score"

    async def judged_by(which, key, baseline=None):
        model = endpoint.model("judge", headers={"X-Model": which, "X-Api-Key": key})
        template = {"template": "{{ answer }}", "choices": {"PASS": 1, "FAIL": 0}}
        keys = {"judges": [{"label": "graded", "model": model, **template}]}
        gates = [gate(figure=figure, margin=0.1, not_worse_than=baseline or {"labels": MAIN})]
        return await night(embedded_platform, log(range(40)), keys, gates=gates)

    first = await judged_by("kind", "one key")
    rotated = await judged_by("kind", "another key")
    harsh = await judged_by("harsh", "another key")
    point = await last_point(embedded_platform, figure)
    named = await judged_by("harsh", "one key", {"run": first.run.id})

    outcomes = [gate_of(each).outcome for each in (rotated, harsh, named)]
    assert outcomes == ["passed", "undecided", "undecided"]
    assert "scored this figure in another way" in gate_of(harsh).reason
    assert (point.differs, point.change, harsh.run.summary.worse) == (["scoring"], None, [])


async def test_a_failed_run_is_no_baseline_until_someone_accepts_it(platform):
    client, bad = sdk(platform), log(range(100), lambda n: n > 30)
    first = await night(platform, log(range(100)))
    second = await night(platform, bad)
    third = await night(platform, bad)

    assert [gate_of(each).outcome for each in (first, second, third)] == [
        "undecided",
        *["failed"] * 2,
    ]
    assert baseline_of(third) == first.run.id

    async with Visitor(platform) as visitor:
        await visitor.sign_in(platform.admin_token)
        page = (await visitor.get(f"runs/{third.run.id}")).text
        assert "Not every gate has passed" in page and "Accept as the baseline" in page
        await visitor.send_form(f"runs/{third.run.id}/accept")
    assert (await client.runs.get(third.run)).accepted_by == "admin"
    fourth = await night(platform, bad, labels={})
    assert (gate_of(fourth).outcome, baseline_of(fourth)) == ("passed", third.run.id)

    assert (await client.runs.accept(third.run, False)).accepted_by is None
    await client.runs.rescore(fourth.run)
    assert baseline_of(await finish_eval(platform, fourth.run.id)) == first.run.id


async def test_running_again_passes_no_drop_that_left_the_gate_undecided(embedded_platform):
    bad = log(range(200), lambda n: n >= 14)
    first = await night(embedded_platform, log(range(200)))
    second, third = [await night(embedded_platform, bad) for _ in range(2)]

    assert gate_of(second).outcome == "undecided" and gate_of(second).measured.high < 0
    assert (gate_of(third).outcome, baseline_of(third)) == ("undecided", first.run.id)
    await sdk(embedded_platform).runs.accept(third.run)
    assert gate_of(await night(embedded_platform, bad)).outcome == "passed"


async def test_a_night_with_too_few_scores_lets_no_drop_through(embedded_platform):
    source = "def score(row, answer):\n    return {'score': {'yes': 1, 'no': 0}.get(answer)}"
    metric = {"label": "own", "adapter": {"source": source}, "range": [0, 1], "better": "higher"}
    good, bad = log(range(100)), log(range(100), lambda n: n >= 30)
    unscored = [row | {"said": "pass"} for row in good[:30]] + good[30:]
    *early, first, second, third = [
        await night(
            embedded_platform, rows, {"metrics": [metric]}, gates=[gate(figure="own.score")]
        )
        for rows in (unscored, unscored, good, unscored, bad)
    ]

    for each in (*early, second):
        assert gate_of(each).outcome == "undecided" and "nothing to score" in gate_of(each).reason
    assert (gate_of(third).outcome, baseline_of(third)) == ("failed", first.run.id)


@pytest.mark.parametrize("tonight", [["big", "small"], ["big"]])
async def test_a_model_is_not_held_to_a_weaker_one_that_ran_alone(embedded_platform, tonight):
    async def runs(models, big):
        rows = quiz(100, big=big, small=lambda n: n < 50)
        return await run(embedded_platform, offline(*models), rows, labels=MAIN, gates=[gate()])

    first = await runs(tonight, lambda n: True)
    alone = await runs(["small"], lambda n: True)
    await sdk(embedded_platform).runs.accept(alone.run)
    last = await runs(tonight, lambda n: n < 50)

    result = last.report.gates[0]
    assert (result.outcome, result.not_worse_than) == ("failed", f"big@{first.run.id}")


async def test_a_trial_of_a_new_build_does_not_displace_the_build_before(embedded_platform):
    async def build(name, is_right, **spec):
        rows = quiz(100, **{name: is_right})
        spec |= {"labels": MAIN, "gates": [gate()]}
        return await run(embedded_platform, offline(name), rows, **spec)

    first = await build("monday", lambda n: True)
    await build("tuesday", lambda n: n < 50, limit=3)
    full = await build("tuesday", lambda n: n < 50)

    assert (gate_of(full).outcome, baseline_of(full)) == ("failed", first.run.id)


async def test_a_gate_on_another_figure_does_not_bar_a_baseline(embedded_platform):
    gates = [gate(), {"figure": "f1.f1", "max": 0.5}]
    keys = {"metrics": ["accuracy", "f1"]}
    first = await night(embedded_platform, log(range(100)), keys, gates=gates)
    second = await night(embedded_platform, log(range(100)), keys)

    assert first.report.gates[1].outcome == "failed"
    assert (gate_of(second).outcome, baseline_of(second)) == ("passed", first.run.id)


async def test_only_a_completed_run_can_be_accepted(embedded_platform):
    failed = await night(embedded_platform, log(range(10), lambda n: n == 0 or None))
    with pytest.raises(ConflictError, match="only a completed run"):
        await sdk(embedded_platform).runs.accept(failed.run)


async def test_a_loss_on_samples_that_errored_the_night_before_is_marked(embedded_platform):
    first = await night(embedded_platform, log(range(200)), gates=[])
    await night(embedded_platform, log(range(200)), gates=[], limit=3)
    await night(embedded_platform, log(range(500, 700)), gates=[])
    for errors in (18, 12):
        rows = log(range(200), lambda n, errors=errors: n >= errors or None)
        second = await night(embedded_platform, rows, gates=[])
    rows = log(range(200), lambda n: n >= 12)
    third = await night(embedded_platform, rows, gates=[gate(margin=0.02)])

    point = await last_point(embedded_platform)
    assert (point.change, point.difference.value) == ("worse", -0.06)
    assert (point.previous, point.filled_from) == (second.run.id, [first.run.id])
    assert [each.difference for each in third.run.summary.worse] == [-0.06]
    assert gate_of(third).outcome == "failed" and first.run.id in gate_of(third).reason


async def test_a_header_or_a_prompt_of_its_own_shows_on_a_leaderboard(
    embedded_platform, endpoint, tmp_path
):
    client, file = sdk(embedded_platform), tmp_path / "rows.jsonl"
    file.write_text('{"input": "yes", "reference": "yes"}\n')
    await client.datasets.upload("words", file)
    task = {"name": "t", "dataset": "words", "prompt": "{{ input }}", "metrics": ["accuracy"]}
    await client.benchmarks.create({"name": "board", "tasks": [task]})
    await client.benchmarks.publish("board")
    for model in (
        endpoint.model("m", headers={"X-Model": "small", "X-Api-Key": "one key"}),
        endpoint.model("m", headers={"X-Model": "small", "X-Api-Key": "another key"}),
        endpoint.model("m", headers={"X-Model": "large"}),
        endpoint.model("coached", prompt="Think hard. {{ input }}"),
    ):
        await run_eval(embedded_platform, {"models": [model], "benchmark": "board"})

    rows = await client.benchmarks.leaderboard("board")

    assert sorted((row.model, row.attempts, row.own_prompt) for row in rows) == [
        ("coached", 1, True),
        ("m", 1, False),
        ("m", 2, False),
    ]
    assert len({row.differs for row in rows if row.model == "m"}) == 2
    assert [row.model for row in rows if "prompt of its own" in " ".join(row.notes)] == ["coached"]


def disturbed(draw, questions):
    """The same questions, some dropped, added, repeated or moved."""
    dropped = draw.choice([0, 0, 0.02, 0.3])
    kept = [number for number in questions if draw.random() >= dropped]
    del kept[draw.randrange(len(kept))]
    kept += range(1000, 1000 + draw.choice([0, 0, 5, 400]))
    kept += draw.choices(kept[:10], k=draw.choice([0, 0, 20, 1500]))
    if draw.random() < 0.5:
        draw.shuffle(kept)
    return kept


@pytest.mark.parametrize(
    "shape", ["plain", "ids that count the rows", "one input, and a passage each"]
)
async def test_no_change_of_rows_lets_a_worse_model_pass(embedded_platform, shape):
    draw, reshape = Random(shape), SHAPES.get(shape, list)
    first = await night(embedded_platform, reshape(log(range(300), lambda n: n % 10)))
    named = {"run": first.run.id}
    gates = [gate(not_worse_than=named), gate()]
    outcomes = []
    for _ in range(6):
        lost = set(range(draw.choice([200, 240]), 300))
        questions = disturbed(draw, range(300))
        rows = log(questions, lambda n, lost=lost: n % 10 and n not in lost)
        outcome = await night(embedded_platform, reshape(rows), gates=gates, labels={})
        outcomes += [each.outcome for each in outcome.report.gates]
    assert outcomes == ["failed"] * len(outcomes)
