"""`fields.images`, from each kind of dataset to the model and the judge."""

import io
import random
import re
import zipfile
from base64 import b64encode

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalbus import InvalidInputError
from evalbus_shared.domain.text.tokens import estimated_tokens
from tests.support.chats import IMAGE, PNG, about, data_url
from tests.support.evals import run_eval, sdk

JPEG = b"\xff\xd8\xff\xe0" + bytes(range(64))
PHOTO = data_url(JPEG, "image/jpeg")
LARGE = PNG + random.Random(0).randbytes(400_000)


def spec_with(model, files=("rows.jsonl",), **task):
    task = {"name": "t", "files": [*files], "fields": {"images": "image"}} | task
    return {"models": [model], "tasks": [{"metrics": ["accuracy"], **task}]}


def rows(*cells):
    return [{"input": f"q{n}", "reference": f"q{n}", "image": cell} for n, cell in enumerate(cells)]


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), data := io.BytesIO())
    return data.getvalue()


def images_by_prompt(endpoint):
    return {call.prompt: call.heard.images for call in endpoint.calls}


ON_DISK = {"pics/红.png": PNG, "pics/b.jpg": JPEG}
BY_PATH = rows("pics/红.png", ["./pics/b.jpg", "pics\\红.png"], None)
AS_CSV = (
    'input,reference,image\nq0,q0,pics/红.png\nq1,q1,"[""pics/b.jpg"", ""pics/红.png""]"\nq2,q2,\n'
)
DATASETS = {
    "paths": {"data/rows.jsonl": BY_PATH} | {f"data/{k}": v for k, v in ON_DISK.items()},
    "a spreadsheet": {"rows.csv": AS_CSV} | ON_DISK,
    "a zip file": {"rows.jsonl": BY_PATH, "pics.zip": zipped(ON_DISK)},
    "data URLs": {"rows.jsonl": rows(IMAGE, [data_url(JPEG), IMAGE], "")},
    "base64": {"rows.jsonl": rows(b64encode(PNG).decode(), [b64encode(JPEG).decode(), IMAGE], [])},
    "Parquet bytes": {"rows.parquet": parquet(rows([PNG], [JPEG, PNG], None))},
    "Hugging Face's Parquet": {
        "rows.parquet": parquet(
            rows(*([{"bytes": b, "path": "x"} for b in cell] for cell in ([PNG], [JPEG, PNG], [])))
        )
    },
}


@pytest.mark.parametrize("files", DATASETS.values(), ids=list(DATASETS))
async def test_each_kind_of_dataset_sends_the_same_images(embedded_platform, endpoint, files):
    named = [name for name in files if "pics/" not in name]

    outcome = await run_eval(embedded_platform, spec_with(endpoint.model(), named), files)

    assert images_by_prompt(endpoint) == {"q0": [IMAGE], "q1": [PHOTO, IMAGE], "q2": []}
    assert (outcome.figure("accuracy.accuracy").value, outcome.report.tasks[0].notes) == (1, [])


async def test_every_protocol_that_takes_images_gets_them(platform, endpoint):
    protocols = ["openai", "responses", "anthropic", "gemini"]
    spec = spec_with(None) | {"models": [endpoint.model(name, name) for name in protocols]}

    outcome = await run_eval(platform, spec, {"rows.jsonl": rows("a.png"), "a.png": PNG})

    assert {c.protocol: c.heard.images for c in endpoint.calls} == {p: [IMAGE] for p in protocols}
    for call in endpoint.calls:
        shown = await sdk(platform).runs.sample_request(outcome.run.id, 0, model=call.protocol)
        assert shown.body == call.body


@pytest.mark.parametrize("in_messages", [False, True])
@pytest.mark.parametrize("streams", [False, True])
async def test_the_judge_gets_the_image_and_not_its_base64_as_prose(
    embedded_platform, endpoint, in_messages, streams
):
    endpoint.script = lambda call: '{"score": 4}' if call.model == "judge" else "A dot."
    spec = spec_with(endpoint.model(), judge={"model": endpoint.model("judge", stream=streams)})
    row = {"input": "What is this?", "reference": "A dot.", "image": IMAGE}
    if in_messages:
        row |= {"input": [about(IMAGE).model_dump()], "image": None}

    outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": [row]})

    judged = endpoint.calls[1]
    assert (judged.heard.images, outcome.figure("judge.score").value) == ([IMAGE], 4)
    assert "What is this?" in judged.prompt
    assert "base64" not in judged.prompt


async def test_a_large_image_is_not_counted_as_text(embedded_platform, endpoint):
    model = endpoint.model(limits={"tpm": 200_000})
    inputs = [[about(data_url(LARGE), f"q{n}").model_dump()] for n in range(8)]
    files = {"rows.jsonl": [{"input": each, "reference": "x"} for each in inputs]}

    outcome = await run_eval(embedded_platform, spec_with(model, fields={}), files)

    sent = await endpoint.calls[0].request.read()
    assert (outcome.run.status, len(endpoint.calls)) == ("completed", 8)
    assert 1000 < estimated_tokens(sent) < 1100


async def test_an_image_on_the_web_is_left_for_the_endpoint_to_fetch(embedded_platform, endpoint):
    url = f"{endpoint.url()}/a.png"

    await run_eval(embedded_platform, spec_with(endpoint.model()), {"rows.jsonl": rows(url)})

    assert images_by_prompt(endpoint) == {"q0": [url]}


@pytest.mark.parametrize(
    ("cell", "keys", "complaint"),
    [
        ("gone.png", {}, "line 2.*the dataset has no image 'gone.png'"),
        (data_url(b"plain text"), {}, "line 2.*is no PNG, JPEG, GIF or WebP image"),
        ([IMAGE] * 101, {}, "line 2.*more than 100 images"),
        (IMAGE, {"protocol": "tgi"}, "line 2.*takes only text"),
    ],
)
async def test_an_image_that_cannot_be_sent_fails_the_run_before_any_call(
    embedded_platform, endpoint, cell, keys, complaint
):
    files = {"rows.jsonl": rows(None, cell)}

    outcome = await run_eval(embedded_platform, spec_with(endpoint.model(**keys)), files)

    assert (outcome.run.status, endpoint.calls) == ("failed", [])
    assert re.search(complaint, outcome.run.failure.model_dump_json())


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("notes.txt", "is no PNG"), ("{outside}", "is outside the folders"), ("big.png", "20 MiB")],
)
async def test_a_dataset_can_have_only_images_beside_it_uploaded(
    embedded_platform, endpoint, tmp_path, name, complaint
):
    (outside := tmp_path / "private.png").write_bytes(PNG)
    files = {"rows.jsonl": rows(name.format(outside=outside)), "notes.txt": "private"}
    if name == "big.png":
        files[name] = PNG + bytes(20 * 2**20)

    with pytest.raises(InvalidInputError, match=f"fields.images.*line 1.*{complaint}"):
        await run_eval(embedded_platform, spec_with(endpoint.model()), files)


@pytest.mark.parametrize(
    ("archive", "complaint"),
    [(b"PK\x03\x04 cut short", "cannot be read as a .zip"), (zipped({"a.csv": "x"}), "has none")],
)
async def test_a_zip_file_must_hold_images(embedded_platform, endpoint, archive, complaint):
    files = {"rows.jsonl": rows("a.png"), "pics.zip": archive}

    with pytest.raises(InvalidInputError, match=f"pics.zip.*{complaint}"):
        await run_eval(embedded_platform, spec_with(endpoint.model(), files), files)


async def test_images_that_would_go_unsent_are_noted(embedded_platform, endpoint):
    files = {"rows.jsonl": rows("a.png"), "pics.zip": zipped({"a.png": PNG})}

    unnamed = await run_eval(
        embedded_platform, spec_with(endpoint.model(), files, fields={}), files
    )
    custom = await run_eval(
        embedded_platform, spec_with(endpoint.model(protocol="custom"), files), files
    )

    assert "No image of pics.zip is sent" in unnamed.report.tasks[0].notes[0]
    assert "The row's images are never sent" in custom.report.tasks[0].notes[0]
