import pytest

from evalbus_scorer.prepare import task_samples
from evalbus_scorer.prepare.chunks import rows_per_chunk
from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.text.prompting import variables
from tests.support.preparing import judge, live, offline, plan, task

STOP = {"figure": "accuracy.accuracy", "width": 0.1}


def questions(count, **more):
    return [{"input": f"q{n}", "reference": f"a{n}", **more} for n in range(count)]


def adapter(*lines):
    return {"name": "mine", "source": "\n    ".join(["def adapt_row(row):", *lines])}


async def test_usual_columns_are_found_in_any_case_and_reported(bench):
    row = {"ID": 7.0, " Question ": "Why?", "context": "x", "答案": 42, "Category": "maths"}
    prepared = await bench.prepare_rows([row])
    [sample] = prepared.samples
    assert (sample.id, sample.input, sample.reference, sample.category) == (
        "7",
        "Why?",
        42,
        "maths",
    )
    assert prepared.task.columns == {
        "input": " Question ",
        "reference": "答案",
        "id": "ID",
        "category": "Category",
    }


async def test_fields_take_jsonpaths(bench):
    row = {"数据": {"问": "Why?"}, "golds": [{"text": "a"}, {"text": "b"}], "input": "no"}
    fields = {"input": "$.数据.问", "reference": "$.golds[*].text"}
    [sample] = (await bench.prepare_rows([row], fields=fields)).samples
    assert (sample.input, sample.reference) == ("Why?", ["a", "b"])


@pytest.mark.parametrize(
    ("metrics", "reference"), [(["match"], "own"), (["match", "accuracy"], "usual")]
)
async def test_a_metrics_own_column_is_not_forced_on_other_metrics(bench, metrics, reference):
    rows = [{"input": "q", "ideal": "own", "reference": "usual"}]
    assert (await bench.prepare_rows(rows, metrics=metrics)).samples[0].reference == reference


async def test_a_conversation_may_be_json_text_in_a_cell(bench):
    text = 'messages,answer\n"[{""role"": ""user"", ""content"": ""Hi""}]",a\n[1] is a list,b'
    chat, plain = (await bench.prepare(plan(task(await bench.upload(text, "a.csv"))))).samples
    assert (chat.input[0].content, plain.input) == ("Hi", "[1] is a list")


async def test_files_merge_in_order_up_to_the_limit(bench):
    first = await bench.upload(questions(2))
    second = await bench.upload("Question,Answer\nx,1\ny,2\nunanswered,", "more.csv")
    prepared = await bench.prepare(plan(task(first, second), limit=4))
    assert [(s.position, s.id, s.input) for s in prepared.samples][1:3] == [
        (1, "2", "q1"),
        (2, "3", "x"),
    ]
    assert (prepared.task.samples, prepared.task.columns["input"]) == (4, "input, Question")


HYBRID = {"metrics": ["hybrid"]}
CUSTOM = live(protocol="custom", body={"q": "{{ topic }}"}, answer_path="$.a")
GOOD = {"input": "q", "reference": "a", "topic": "t", "check_type": "单选项", "check": "A"}


def without(column):
    return {name: cell for name, cell in GOOD.items() if name != column} | {"answer": "x"}


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        (without("reference"), {}, "no reference at 'reference', which metric accuracy needs"),
        (GOOD | {"reference": ""}, {}, "the reference is empty"),
        (without("input"), {}, "no input; name its column in `fields.input`"),
        (GOOD | {"input": " "}, {}, "no input"),
        (without("topic"), {"prompt": {"user": "{{ topic }}"}}, "there is no 'topic'"),
        (without("topic"), {"models": [live("first"), CUSTOM]}, "model live, body: .* no 'topic'"),
        (without("topic"), {"judge": judge(context=["topic"])}, "no 'topic' for the judge"),
        (without("check"), HYBRID, "needs a `check_type` and a `check`.* give the task a `judge`"),
        (GOOD | {"check_type": "作文"}, HYBRID, "knows no check type '作文'"),
    ],
)
async def test_a_row_that_lacks_something_is_refused_with_its_line(bench, row, options, cause):
    with pytest.raises(InvalidInputError, match=f"task 'faq': faq.jsonl, line 2: .*{cause}"):
        await bench.prepare_rows([GOOD, row], **options)


async def test_a_field_that_no_row_has_is_a_mistake(bench):
    with pytest.raises(InvalidInputError, match=r"`fields\.category`; did you mean 'topic'"):
        await bench.prepare_rows([GOOD], fields={"category": "topik"})


async def test_hybrid_rows_are_sorted_between_rules_and_the_judge(bench):
    listed = {"check_type": "Multiple Entries", "check": ["红茶", "绿茶"]}
    rows = [GOOD, GOOD | listed, GOOD | {"check": ""}, *[GOOD | {"check_type": "作文"}] * 2]
    prepared = await bench.prepare_rows(rows, judge=judge(), **HYBRID)
    assert [sample.rule_checked for sample in prepared.samples] == [True, True, False, False, False]
    assert prepared.samples[1].check == "['红茶', '绿茶']"
    assert prepared.task.notes == [
        "The check type '作文' is unknown, so the judge scores its 2 rows."
    ]


async def test_adapt_row_fails_one_sample_at_a_time(bench):
    code = adapter(
        "if row['n'] == 2: return 'text'",
        "return {'input': 'q', 'reference': 10 // row['n']}",
    )
    prepared = await bench.prepare_rows([{"n": n} for n in range(3)], adapter=code)
    failed, good, not_a_row = prepared.samples
    assert "line 3: ZeroDivisionError" in failed.error.detail
    assert (good.error, good.reference) == (None, 10)
    assert "must return the row" in not_a_row.error.detail


async def test_offline_answers_come_from_the_rows_and_may_be_missing(bench):
    rows = [{"reference": "a", "out": {"text": text}} for text in ("x", "", None)]
    prepared = await bench.prepare_rows(rows, models=[offline(field="$.out.text")])
    assert [sample.offline for sample in prepared.samples] == [{"old": "x"}, {"old": ""}, {}]
    assert prepared.task.notes == ["old has no offline answer for 1 row."]


async def test_a_model_is_scored_against_itself_only_on_request(bench):
    rows = [{"question": "q", "Answer": "a"}]
    copy = await bench.upload(rows, "copy.jsonl")
    for model in (offline(), offline(field="answer"), offline(files=[copy])):
        with pytest.raises(InvalidInputError, match="would both be read from 'answer'"):
            await bench.prepare_rows(rows, models=[model])
    prepared = await bench.prepare_rows(
        rows, models=[offline(field="answer")], fields={"reference": "answer"}
    )
    assert prepared.samples[0].offline == {"old": "a"}
    assert "same column" in prepared.task.notes[0]


async def test_a_judge_is_not_shown_the_answer_as_its_reference(bench):
    rows, models = [{"question": "q", "answer": "a"}], [offline()]
    prepared = await bench.prepare_rows(rows, models=models, metrics=[], judge=judge())
    assert (prepared.samples[0].reference, prepared.samples[0].offline) == (None, {"old": "a"})
    insisting = judge(include_reference=True)
    with pytest.raises(InvalidInputError, match="would both be read from 'answer'"):
        await bench.prepare_rows(rows, models=models, metrics=[], judge=insisting)


async def test_rows_with_checks_need_no_reference_apart_from_their_answers(bench):
    rows = [{"check_type": "单选项", "check": "A", "answer": "B"}]
    [sample] = (await bench.prepare_rows(rows, models=[offline()], **HYBRID)).samples
    assert (sample.reference, sample.offline) == (None, {"old": "B"})


async def joined(bench, rows, answers, **options):
    model = offline(files=[await bench.upload(answers, "old.jsonl")])
    prepared = await bench.prepare_rows(rows, models=[model], **options)
    return [sample.offline.get("old") for sample in prepared.samples]


def with_ids(*ids):
    return [{"id": each, "reference": "a"} for each in ids]


async def test_answers_join_on_id_when_both_sides_have_one(bench):
    answers = [{"ID": "3", "answer": "c"}, {"ID": "9", "answer": "z"}, {"ID": 1.0, "answer": "a"}]
    assert await joined(bench, with_ids(1, 2, 3, None), answers) == ["a", None, "c", None]


async def test_answers_join_on_the_ids_that_an_adapter_makes(bench):
    code = adapter("return {'id': row['input'], 'reference': 'a'}")
    answers = [{"id": "q1", "answer": "b"}, {"id": "q0", "answer": "a"}]
    assert await joined(bench, questions(2), answers, adapter=code) == ["a", "b"]


@pytest.mark.parametrize("count", [2, 3])
async def test_answers_join_by_position_with_or_without_the_limit(bench, count):
    answers = [{"answer": str(n)} for n in range(count)]
    assert await joined(bench, with_ids(7, 8, 9), answers, run={"limit": 2}) == ["0", "1"]


@pytest.mark.parametrize(
    ("rows", "answers", "cause"),
    [
        (questions(2), [{"answer": "a"}], "old.jsonl has 1 answer for the 2 rows"),
        (questions(1), [{"anwser": "a"}], "no column 'answer'.* did you mean 'anwser'"),
        (with_ids(1), [{"id": 1, "answer": "a"}] * 2, "old.jsonl, line 2: the id '1' has two"),
        (with_ids(1, 1), [{"id": 1, "answer": "a"}], "faq.jsonl, line 2: an earlier row has"),
        (with_ids(1), [{"id": 1, "answer": "a"}, {"answer": "b"}], "line 2: the answer has no id"),
        (with_ids(2, 1), [{"qid": n, "answer": n} for n in (1, 2)], "the id there is '1', not"),
        (questions(2), [{"doc_id": n, "answer": n} for n in (1, 0)], "rows in another order"),
        (with_ids(1), [{"id": "q1", "answer": "a"}], "none of the `answers` of old fits a row"),
    ],
)
async def test_a_join_that_would_be_a_guess_is_refused(bench, rows, answers, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await joined(bench, rows, answers)


async def test_a_large_task_gives_the_same_samples_from_child_processes(bench, monkeypatch):
    rows, answers = with_ids(*range(6000)), [{"id": n, "answer": n} for n in range(6000)][::-1]
    monkeypatch.setattr(task_samples, "_HEAVY_ROWS", 5000)
    assert await joined(bench, rows, answers) == list(range(6000))
    with pytest.raises(InvalidInputError, match="line 6001"):
        await joined(bench, [*rows, {"id": "x"}], answers)


async def test_a_published_benchmark_withholds_whatever_gives_the_reference_away(bench):
    row = {"input": "q", "gold": {"text": "a"}, "Answer": "a", "ideal": "a", "check": "a", "n": 1}
    options = {"fields": {"reference": "$..text"}, "run": {"published": True}}
    [sample] = (await bench.prepare_rows([row], **options)).samples
    assert variables(sample) == {"row": {"input": "q", "n": 1}, "input": "q", "n": 1, "id": "1"}
    with pytest.raises(InvalidInputError, match="hides its references"):
        await bench.prepare_rows(
            [row], models=[live(prompt={"user": "{{ reference }}"})], **options
        )


@pytest.mark.parametrize("field", ["reference", "$.reference"])
async def test_on_a_published_benchmark_the_references_cannot_pass_for_answers(bench, field):
    with pytest.raises(InvalidInputError, match="on a published benchmark"):
        await bench.prepare_rows(questions(1), [offline(field=field)], run={"published": True})


@pytest.mark.parametrize(
    ("question", "reference", "language"),
    [
        ("仓库今天停电了吗？", "B", "zh"),
        ("Translate: the power is out", "今天停电", "zh"),
        ("请把这句话翻译成英文：仓库今天停电", "The power is out", "en"),
        ("What is 6 times 7?", 42, "en"),
    ],
)
async def test_the_language_is_that_of_the_references_if_they_have_one(
    bench, question, reference, language
):
    prepared = await bench.prepare_rows([{"input": question, "reference": reference}])
    assert prepared.task.language == language


@pytest.mark.parametrize(
    ("options", "total", "so_far", "rows"),
    [
        ({}, 100, 0, 16),
        ({}, 6400, 0, 800),
        ({}, 10**6, 0, 1000),
        ({}, 6400, 6000, 64),
        ({"stop": STOP}, 6400, 6000, 50),
        ({"repeats": 5}, 10**6, 0, 200),
        ({"repeats": 100}, 5, 0, 1),
        ({"models": [offline()]}, 10**6, 0, 5000),
        ({"stop": STOP}, 10**6, 0, 16),
        ({"stop": STOP}, 10**6, 800, 100),
        ({"stop": STOP}, 10**6, 10**5, 1000),
    ],
)
def test_chunks_are_sized_for_their_work(options, total, so_far, rows):
    assert rows_per_chunk(plan(task(), **options), task(), total, so_far) == rows


async def test_chunks_are_capped_by_bytes_and_numbered_across_tasks(bench):
    long = task(await bench.upload(questions(5, note="x" * 900_000)))
    short = task(await bench.upload(questions(20)), name="short")
    layout = (await bench.prepare(plan(long, short))).layout
    assert [(each.first_chunk, each.chunk_sizes) for each in layout.tasks] == [
        (0, [2, 2, 1]),
        (3, [16, 4]),
    ]


async def test_a_run_that_may_stop_is_shuffled_by_its_seed(bench):
    planned = task(await bench.upload(questions(300, note="x" * 10_000)))
    tries = [await bench.prepare(plan(planned, stop=STOP, seed=seed)) for seed in (1, 1, 2)]
    first, again, other = ([sample.position for sample in each.samples] for each in tries)
    assert first == again != other
    assert first != sorted(first) == list(range(300))
    assert tries[0].layout.prefix != tries[1].layout.prefix


async def test_what_is_found_does_not_depend_on_how_the_rows_are_paged(bench, monkeypatch):
    rows = [
        {"input": f"问题 {n % 50}", "id": n % 50, "reference": "是", "category": "Aa"[n // 59]}
        | ({"answer": "是", "context": "Unsent."} if n % 7 else {})
        for n in range(60)
    ]
    whole = await bench.prepare_rows(rows, [offline(), live()])
    monkeypatch.setattr("evalbus_scorer.datasets.ingest.PAGE_ROWS", 4)
    paged = await bench.prepare_rows(rows, [offline(), live()])

    assert len(whole.task.notes) == 4
    assert (paged.layout.tasks, paged.samples) == (whole.layout.tasks, whole.samples)
    assert sum(paged.task.prepared[0].errors.values()) == 9
    assert 1 not in paged.task.prepared
