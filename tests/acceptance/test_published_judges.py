"""A published judge's prompt and a real embedding model, against their makers' own results."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.evals import run_eval
from tests.support.fake_protocols import Fail

MODELS = ("mamba_0_5_dpo_ep3", "mamba_0_875_dpo_ep3")
ENVIRONMENT = Path(__file__).parents[2] / ".venv-embeddings"

# It prints its port, and answers /similarity with the library's own cosine.
SERVER = """
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        vectors = model.encode(texts)
        if self.path == "/similarity":
            reply = model.similarity(vectors[0], vectors[1]).item()
        else:
            reply = {"data": [{"index": n, "embedding": v.tolist()} for n, v in enumerate(vectors)]}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


def lines_in(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def first_turns(path):
    return {line["question_id"]: line["choices"][0]["turns"][0] for line in lines_in(path)}


async def test_mt_benchs_own_prompts_are_sent_exactly(embedded_platform, public_data, endpoint):
    folder = public_data / "mt_bench"
    recorded = [line for line in lines_in(folder / "gpt-4_single.jsonl") if line["turn"] == 1]
    recorded = [line for line in recorded if line["model"] in MODELS]
    answers = {model: first_turns(folder / "model_answer" / f"{model}.jsonl") for model in MODELS}
    references = first_turns(folder / "reference_answer" / "gpt-4.jsonl")
    prompt_of = {line["question_id"]: line["judge"][1] for line in recorded}
    files = {f"{name}.jsonl": [] for name in prompt_of.values()}
    for question in lines_in(folder / "question.jsonl"):
        id = question["question_id"]
        row = {"id": id, "question": question["turns"][0], "ref_answer_1": references.get(id)}
        files[f"{prompt_of[id]}.jsonl"].append(row | {m: answers[m][id] for m in MODELS})

    def task_for(prompt):
        judge = {"label": "gpt4", "model": endpoint.model("gpt-4"), "scale": [1, 10]}
        judge["template"] = prompt["prompt_template"].replace("{", "{{ ").replace("}", " }}")
        judge |= {"system": prompt["system_prompt"], "verdict": r"\[\[(\d+\.?\d*)\]\]"}
        return {"name": prompt["name"], "files": [f"{prompt['name']}.jsonl"], "judges": [judge]}

    # Two models may have given the same answer, and been judged differently for it.
    replies = {}
    for line in recorded:
        replies.setdefault(line["user_prompt"], []).append(line["judgment"])
    endpoint.script = lambda call: (replies.get(call.prompt) or [Fail(400)]).pop()
    prompts = lines_in(folder / "judge_prompts.jsonl")
    spec = {
        "models": [{"name": model, "protocol": "offline", "field": model} for model in MODELS],
        "tasks": [task_for(each) for each in prompts if f"{each['name']}.jsonl" in files],
    }
    outcome = await run_eval(embedded_platform, spec, files)

    assert sorted(endpoint.prompts) == sorted(line["user_prompt"] for line in recorded)
    assert {call.heard.system for call in endpoint.calls} == {"You are a helpful assistant."}
    scores = {(line.model, int(line.id)): line.scores["gpt4"]["score"] for line in outcome.samples}
    assert scores == {(line["model"], line["question_id"]): line["score"] for line in recorded}
    assert len(scores) == 160


@contextmanager
def embedding_server():
    python = ENVIRONMENT / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", "sentence-transformers"], check=True)
    with subprocess.Popen([python, "-c", SERVER], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.mark.real_model
@pytest.mark.timeout(1800)
async def test_similarity_equals_the_cosine_of_the_models_own_library(embedded_platform):
    pairs = [
        ("The shop opens at six.", "Opening time is 6 am."),
        ("The shop opens at six.", "Penguins cannot fly."),
        ("A day costs 15 euros.", "A day costs 15 euros."),
        ("早上六点开门。", "六点开始营业。"),
    ]
    with embedding_server() as url, httpx.Client(trust_env=False, timeout=60) as client:
        theirs = [client.post(f"{url}/similarity", json={"input": pair}).json() for pair in pairs]
        embedder = {"name": "minilm", "protocol": "embeddings", "url": url}
        judge = {"label": "near", "model": embedder, "method": "similarity"}
        spec = {
            "models": [{"name": "m", "protocol": "offline", "field": "m"}],
            "tasks": [{"name": "t", "files": ["rows.jsonl"], "judges": [judge]}],
        }
        rows = [{"m": answer, "reference": reference} for answer, reference in pairs]
        outcome = await run_eval(embedded_platform, spec, {"rows.jsonl": rows})
    ours = [line.scores["near"]["score"] for line in outcome.samples]
    assert ours == pytest.approx(theirs, abs=1e-6)
    assert ours[1] < 0.2 < 0.5 < ours[0]
