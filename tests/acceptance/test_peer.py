"""`choices` against lm-evaluation-harness, on one loopback endpoint."""

import json
import os
import random
import subprocess

import pytest

from benchmarks.peer import harness_python
from tests.support import language_model
from tests.support.evals import run_eval, write_eval

# The harness cuts its own tokens, and sends their numbers. Here a token's number is its place in
# the vocabulary.
PROGRAM = """
import json, sys
from lm_eval import simple_evaluate
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

url, folder, pattern = sys.argv[1:]
vocabulary = {token: n for n, token in enumerate(json.load(open(f"{folder}/vocabulary.json")))}
tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<s>"))
tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(pattern), "isolated")
PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<s>").save_pretrained(folder)
files = {"test": f"{folder}/rows.jsonl", "dev": f"{folder}/dev.jsonl"}
task = {
    "task": "t",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": files},
    "test_split": "test",
    "fewshot_split": "dev",
    "fewshot_config": {"sampler": "first_n"},
    "num_fewshot": 2,
    "output_type": "multiple_choice",
    "doc_to_text": "Question: {{input}}\\nAnswer:",
    "doc_to_choice": "options",
    "doc_to_target": "reference",
    "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
}
model = {"model": "m", "base_url": f"{url}/completions", "tokenizer": folder}
results = simple_evaluate("local-completions", model, tasks=[task], bootstrap_iters=0)
samples = sorted(results["samples"]["t"], key=lambda sample: sample["doc_id"])
found = [
    {"logprobs": [float(r[0]) for r in each["filtered_resps"]], "acc_norm": float(each["acc_norm"])}
    for each in samples
]
json.dump(found, open(f"{folder}/found.json", "w"))
"""
WORDS = ["river", "a", "mountainous", "7", "über", "北京", "cat's", "no", "(maybe)", "12.5"]


def rows_of(draw, count):
    def text(most):
        return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))

    return [
        {
            "input": f"{n} {text(8)}",
            "options": list(dict.fromkeys([text(3), text(3), text(3), "none", "all of them"])),
            "reference": draw.randrange(3),
        }
        for n in range(count)
    ]


@pytest.mark.peer
@pytest.mark.timeout(1200)
async def test_choices_picks_what_the_harness_picks(embedded_platform, endpoint, tmp_path):
    def script(call):
        prompt = call.body["prompt"]
        if isinstance(prompt, str):
            return language_model.echo_of(language_model.tokens_of(prompt), call.body)
        [numbers] = prompt if isinstance(prompt[0], list) else [prompt]
        return language_model.echo_of([vocabulary[n] for n in numbers], call.body)

    draw = random.Random(0)
    files = {"rows.jsonl": rows_of(draw, 200), "dev.jsonl": rows_of(draw, 2)}
    task = {"name": "t", "files": ["rows.jsonl"], "choices": "options"}
    task |= {"prompt": "Question: {{ input }}\nAnswer:"}
    task |= {"examples": {"files": ["dev.jsonl"], "count": 2}}
    spec = {"models": [endpoint.model(protocol="completions")], "tasks": [task]}
    endpoint.script = script
    outcome = await run_eval(embedded_platform, spec, files)

    vocabulary = [
        "<s>",
        *sorted({t for p in endpoint.prompts for t in language_model.tokens_of(p)}),
    ]
    write_eval(tmp_path, spec, files | {"vocabulary.json": json.dumps(vocabulary)})
    python = harness_python("transformers")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    arguments = [endpoint.url("completions"), tmp_path, language_model.TOKEN.pattern]
    subprocess.run([python, "-c", PROGRAM, *arguments], env=offline, check=True)

    theirs = json.loads((tmp_path / "found.json").read_text())
    for row, line, found in zip(files["rows.jsonl"], outcome.samples, theirs, strict=True):
        assert line.captured["logprobs"] == pytest.approx(found["logprobs"])
        assert line.answer == row["options"][found["logprobs"].index(max(found["logprobs"]))]
        assert line.scores["choices"]["accuracy_norm"] == found["acc_norm"]
