"""The trial overlay on a real node, used through the gateway's Service."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.deployment import ROOT, echo_rows
from tests.support.kubernetes import (
    GATEWAY,
    IN_PODS,
    User,
    figures_of,
    model,
    removed_afterwards,
    start_the_model,
)

pytestmark = pytest.mark.cluster

SERVICES = ("gateway", "registry", "runner", "scorer", "judge", "review", "reporter")
FETCH = "import httpx, sys; print(httpx.get(f'http://{sys.argv[1]}', follow_redirects=True).text)"


@pytest.fixture(scope="module")
def user(shell):
    with removed_afterwards(shell):
        image = shell.install()
        start_the_model(shell, image)
        yield User(shell, "user", image)


def eval_of(*models, **task):
    return {"models": models, "tasks": [{"name": "t", "files": ["rows.jsonl"], **task}]}


def figure(report, metric, name):
    [result] = report["results"]
    found = result["metrics"][metric][name]
    return found["value"], found["n"]


def test_the_forwarded_port_shows_the_console(user, shell):
    command = shell.documented(containing="overlays/trial")[-1].replace("8400:80", ":80")
    inside = {"env": shell.environment, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command.split(), **inside) as forwarding:
        try:
            [address] = re.findall(r"from (\S+)", forwarding.stdout.readline())
            page = shell(
                "sh", "-c", '$KUBECTL_NETWORK "$@"', "sh", sys.executable, "-c", FETCH, address
            )
        finally:
            forwarding.kill()

    assert "Sign in" in page


def test_a_judged_run(user):
    spec = eval_of(model("echo", 0), metrics=["accuracy"], judge={"model": model("judge", 0)})
    user.traffic("DELETE")

    report = user.report(user.submit(spec, {"rows.jsonl": echo_rows(40)}))

    assert figure(report, "accuracy", "accuracy") == (0.75, 40)
    assert figure(report, "judge", "score")[1] == 40
    assert user.traffic().calls == 80


def test_programs_run_in_the_sandbox_and_are_held_to_its_limits(user):
    programs = {
        "right": "def double(n):\n    return 2 * n",
        "wrong": "def double(n):\n    return n",
        "endless": "def double(n):\n    while True: pass",
        "greedy": "def double(n):\n    bytearray(8 * 2**30)\n    return 2 * n",
        "online": "import socket\ndef double(n):\n    socket.socket()\n    return 2 * n",
        "blind": (
            "import os\n"
            "def double(n):\n"
            "    assert not [name for name in os.environ if 'EVALBUS' in name]\n"
            "    return 2 * n"
        ),
    }
    rows = [
        {"id": name, "input": f"```python\n{program}\n```", "test_list": ["assert double(2) == 4"]}
        for name, program in programs.items()
    ]

    run = user.submit(eval_of(model("echo", 0), metrics=["code"]), {"rows.jsonl": rows})

    assert figure(user.report(run), "code", "passed") == (pytest.approx(2 / 6), 6)
    wrong = user.python(
        "import evalbus, sys\n"
        "for sample in evalbus.Client().runs.samples(sys.argv[1], only='wrong'): print(sample.id)",
        run,
    )
    assert set(wrong.split()) == {"wrong", "endless", "greedy", "online"}


def test_the_sandbox_has_no_secret_and_the_other_pods_are_restricted(user, shell):
    def surroundings(name, namespace):
        program = (IN_PODS / "surroundings.py").read_text()
        command = ["exec", f"deployment/evalbus-{name}", "--", "python", "-c", program]
        return json.loads(shell.kubectl(*command, namespace=namespace))

    sandbox = surroundings("sandbox", "evalbus-sandbox")
    services = [surroundings(name, "evalbus") for name in SERVICES]

    secrets = set(shell.secrets())
    assert not secrets & set(sandbox["variables"])
    assert all(secrets & set(service["variables"]) for service in services)
    assert all(service["seccomp"] for service in services)
    for pod in [sandbox, *services]:
        assert (pod["token"], pod["capabilities"], pod["user"]) == (False, 0, 10001)


def test_a_workers_function_scores_a_run_that_another_process_started(user):
    scorers = (
        "import evalbus\n"
        "@evalbus.function(name='length')\n"
        "def length(row, answer):\n"
        "    return len(answer)\n"
    )
    user.put({"scorers.py": scorers})
    user.run("sh", "-c", "evalbus worker scorers.py > worker.log 2>&1 &")
    spec = eval_of(model("echo", 0), metrics=[{"label": "length", "function": "length"}])

    report = user.report(user.submit(spec, {"rows.jsonl": echo_rows(20)}))

    assert figure(report, "length", "score") == (2.5, 20)


def test_an_applications_traces_become_rows_that_are_scored(user):
    token = user.evalbus("tokens", "create", "shop", "--role", "sender")["token"]
    user.put({"agent.py": ROOT / "examples/traced_agent/agent.py"})
    user.run(
        "env",
        f"OTEL_EXPORTER_OTLP_ENDPOINT={GATEWAY}/v1/workspaces/default/datasets/shop/otlp",
        f"OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20{token}",
        *("python", "agent.py", "traffic", "30"),
    )
    user.python(
        "import evalbus, time\n"
        "deadline = time.monotonic() + 120\n"
        "while len(list(evalbus.Client().datasets.rows('shop'))) < 30:\n"
        "    assert time.monotonic() < deadline\n"
        "    time.sleep(1)"
    )
    metric = {"name": "not_contains", "values": ["cannot find"]}
    spec = {
        "models": [{"name": "production", "protocol": "offline", "transcript": "messages"}],
        "tasks": [{"name": "web", "dataset": "shop", "metrics": [metric]}],
    }

    report = user.report(user.submit(spec, {}))

    assert figure(report, "not_contains", "passed") == (1, 30)


def test_the_read_only_subscriber_gets_a_runs_events(user, shell):
    run = user.submit(eval_of(model("echo", 0), metrics=["accuracy"]), {"rows.jsonl": echo_rows(4)})
    user.put({"subscriber.py": IN_PODS / "subscriber.py"})
    passwords = ("EVALBUS_NATS_PASSWORD", "SUBSCRIBER_PASSWORD")
    settings = [f"{name}={shell.secrets()[name]}" for name in passwords]

    got = json.loads(user.run("env", *settings, "python", "subscriber.py", run))

    types = [each for each in got["types"] if each != "run.progress"]
    assert types == ["run.queued", "run.started", "run.completed"]
    assert [each for each in got["refused"] if "permissions violation" in each] == got["refused"]
    assert len(got["refused"]) == 2


def test_the_report_is_the_embedded_one_through_a_scale_up_a_deletion_and_a_restart(user, shell):
    samples, concurrency = 3_000, 16

    def spec(seconds):
        limits = {"concurrency": concurrency}
        models = [model(name, seconds, limits=limits) for name in ("echo", "other")]
        return eval_of(*models, metrics=["accuracy"], judge={"model": model("judge", 0)})

    user.put({"eval.json": spec(0), "rows.jsonl": echo_rows(samples)})
    user.traffic("DELETE")
    embedded = json.loads(
        user.run("env", "-u", "EVALBUS_URL", "evalbus", "run", "eval.json", "--json")
    )
    needed = user.traffic().calls
    user.traffic("DELETE")

    run = user.submit(spec(1.5), {})
    user.wait_for_calls(100)
    [first_runner] = shell.pods("runner")
    for service in ("runner", "scorer", "judge"):
        shell.scale(service, 2)
    shell.wait_until_ready()
    shell.kubectl("delete", "pod", first_runner, "--force", "--grace-period=0")
    shell.kubectl("rollout", "restart", "deployment")
    shell.wait_until_ready()
    status_after_the_restart = user.evalbus("runs", "get", run)["status"]

    assert figures_of(user.report(run)) == figures_of(embedded)
    assert status_after_the_restart == "running"
    repeated = user.traffic().calls - needed
    print(f"{repeated} of {needed} calls were repeated")
    # Only the killed runner's calls are lost: those in flight, and those not yet journalled.
    assert 0 <= repeated <= 2 * 2 * concurrency


def test_four_runners_against_one(user, shell):
    samples = 61_440  # 30 rounds for four, so that a last, half-empty one weighs little
    limits = {"concurrency": 2_048}  # A runner makes 512 calls at once.
    spec = eval_of(model("echo", 3, limits=limits), metrics=["accuracy"])
    seconds = {}
    for runners in (1, 4):
        shell.scale("runner", runners)
        shell.wait_until_ready()
        shell.wait_until_only("runner", runners)
        user.traffic("DELETE")
        report = user.report(user.submit(spec, {"rows.jsonl": echo_rows(samples)}))
        assert figure(report, "accuracy", "accuracy") == (0.75, samples)
        seconds[runners] = user.traffic().seconds

    print(f"four runners are {seconds[1] / seconds[4]:.2f} times as fast as one: {seconds}")
    assert seconds[1] / seconds[4] >= 3.5
