import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from evalbus_shared import presets
from evalbus_shared.errors import InvalidInputError
from evalbus_shared.presets.catalogue import PRESETS
from evalbus_shared.process.settings import Settings
from evalbus_shared.specs.tasks import TaskSpec


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """The folder behind a loopback server, which stands in for the pinned addresses."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("EVALBUS_PRESET_SOURCE", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("EVALBUS_PRESET_CACHE", str(tmp_path / "cache"))
        yield tmp_path / "mirror"
        server.shutdown()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def expand(preset, base=Path(), run_prompt=None, **options):
    return presets.expand(
        TaskSpec(name="t", preset=preset, **options), base, "tasks[0]", run_prompt
    )


def rows_of(task):
    return [json.loads(line) for line in Path(task.files[0].path).read_bytes().splitlines()]


@pytest.mark.parametrize(
    ("name", "count"),
    [("gsm8k", 1319), ("bbh", 500), ("gaokao", 41), ("cmrc2018", 3219), ("MT-Bench", 80)],
)
def test_the_real_files_have_their_pinned_checksums_and_convert(public_data, name, count):
    task = expand({"name": name, "source": str(public_data)}, judge={"model": "judge"})
    assert len(rows_of(task)) == count
    assert TaskSpec.model_validate(task.model_dump()).preset is None


def test_a_download_is_kept_for_the_next_use(public_data, mirror):
    put(
        mirror / PRESETS["gsm8k"].pinned["test"].path,
        (public_data / "gsm8k/test.jsonl").read_bytes(),
    )
    first = expand("gsm8k")
    shutil.rmtree(mirror)
    assert expand("gsm8k") == first


def test_a_download_with_another_checksum_is_refused_and_not_kept(mirror, tmp_path):
    put(mirror / PRESETS["gsm8k"].pinned["test"].path, '{"question": "q", "answer": "1"}')
    with pytest.raises(InvalidInputError, match=r"pinned SHA-256.*another mirror.*`files`"):
        expand("gsm8k")
    assert not (tmp_path / "cache").exists()


EXAMS = {
    "mmlu": ("data/test/law_test.csv", '"Which, then?",w,x,y,None,D\n'),
    "cmmlu": ("data/test/law.csv", ',Question,A,B,C,D,Answer\n0,"Which, then?",w,x,y,None,D\n'),
    "ceval": ("data/val/law_val.csv", 'id,question,A,B,C,D,answer\n0,"Which, then?",w,x,y,None,D'),
}


@pytest.fixture
def exams(tmp_path):
    for path, text in EXAMS.values():
        put(tmp_path / path, text)
    put(tmp_path / "data/dev/law_dev.csv", "not for testing")
    return tmp_path


@pytest.mark.parametrize("name", EXAMS)
def test_exams_are_read_from_a_folder_beside_the_eval_file(exams, name):
    task = expand({"name": name, "source": "data"}, base=exams)
    question = "Which, then?\nA. w\nB. x\nC. y\nD. None"
    assert rows_of(task) == [{"question": question, "answer": "D", "category": "law"}]
    assert [metric.name for metric in task.metrics] == ["choice"]


def test_what_the_user_wrote_beats_the_presets_defaults(exams):
    mmlu = partial(expand, {"name": "mmlu", "source": "data"}, base=exams)
    own = mmlu(prompt="{{ input }}?", metrics=["accuracy"])
    assert (own.prompt, own.metrics) == ("{{ input }}?", ["accuracy"])
    assert mmlu(run_prompt="{{ input }}!").prompt is None
    terse = mmlu(prompt={"system": "Be terse."}).prompt
    assert (terse.system, terse.user) == ("Be terse.", PRESETS["mmlu"].prompt)


@pytest.mark.parametrize(
    ("preset", "cause"),
    [
        ("gsm8", "did you mean 'gsm8k'"),
        ("gsm8k", r"cannot download .* \(HTTP 404\)"),
        ("mt_bench", "give the task a `judge`"),
        ("mmlu", "is read from a folder"),
        ({"name": "bbh", "subsets": ["snarks"]}, "no subset 'snarks' to download"),
        ({"name": "mmlu", "source": "nowhere"}, "there is no folder"),
        ({"name": "mmlu", "source": "data", "subsets": ["lwa"]}, "did you mean 'law'"),
        ({"name": "bbh", "source": "data"}, "has no files of BIG-Bench Hard"),
        ({"name": "gsm8k", "source": "other"}, "is not the pinned file"),
        ({"name": "ceval", "source": "other"}, "not in the layout of C-Eval"),
    ],
)
def test_a_preset_that_cannot_be_had_says_why(exams, preset, cause):
    put(exams / "other/test.jsonl", "{}")
    put(exams / "other/val/law_val.csv", "a,b\n1,2")
    with pytest.raises(InvalidInputError, match=rf"tasks\[0\].preset: .*{cause}"):
        expand(preset, base=exams)


def test_on_a_server_only_the_operator_names_the_source(exams):
    settings = Settings(preset_source=str(exams / "data"))
    assert rows_of(presets.expand_on_server(TaskSpec(name="t", preset="mmlu"), settings, "task"))
    named = TaskSpec(name="t", preset={"name": "mmlu", "source": str(exams / "data")})
    with pytest.raises(InvalidInputError, match=r"task\.preset\.source: on a server"):
        presets.expand_on_server(named, settings, "task")


def test_the_listing_gives_each_download_with_its_checksum():
    listed = {info.name: info for info in presets.describe()}
    assert [len(checksum) for checksum in listed["bbh"].downloads.values()] == [64, 64]
    assert "first turns" in listed["mt_bench"].title
    assert "non-commercial" in listed["ceval"].licence


def test_each_preset_finds_its_own_files_in_a_folder_of_several(exams):
    put(exams / "data/ceval/test/art_test.csv", "id,question,A,B,C,D\n0,Which?,w,x,y,z")
    put(exams / "data/mmlu/val/art_val.csv", "Which?,w,x,y,z,A\n")
    for name in EXAMS:
        task = expand({"name": name, "source": "data"}, base=exams)
        assert [row["category"] for row in rows_of(task)] == ["law"]
