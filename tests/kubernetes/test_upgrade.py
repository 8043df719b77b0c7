"""Release 2, installed by its own manual, is upgraded by this one while a run is under way."""

import pytest

from devstack.releases import RELEASE_2
from tests.support.deployment import echo_rows
from tests.support.kubernetes import (
    Shell,
    User,
    copy_of_the_project,
    image_of,
    model,
    removed_afterwards,
    start_the_model,
)

pytestmark = pytest.mark.cluster

SAMPLES = 1_200


def test_a_run_that_release_2_began_is_finished_with_no_call_repeated(environment, shell, tmp_path):
    old = Shell(environment, copy_of_the_project(tmp_path, RELEASE_2))
    builds = [each for each in shell.documented(containing="overlays/trial") if "docker" in each]
    shell.follow(builds)
    upgrade = shell.documented(containing="--cascade=foreground")
    upgrade = [
        each.replace("production", "trial") for each in upgrade if each.startswith("kubectl")
    ]
    task = {"name": "t", "files": ["rows.jsonl"], "metrics": ["accuracy"]}
    spec = {
        "models": [model("echo", 1, api_key="sk-secret", limits={"concurrency": 8})],
        "tasks": [task | {"judge": {"model": model("judge", 0)}}],
    }

    with removed_afterwards(shell):
        old_image = old.install()
        start_the_model(old, old_image)
        before = User(old, "before", old_image)
        run = before.submit(spec, {"rows.jsonl": echo_rows(SAMPLES)})
        before.wait_for_calls(200)

        shell.follow(upgrade)
        calls_at_the_upgrade = before.traffic().calls
        shell.wait_until_ready()
        after = User(old, "after", image_of(builds[0]))
        report = after.report(run)
        traffic = after.traffic()
        images = shell.kubectl("get", "deployments", "-o", "jsonpath={..image}").split()

    assert set(images) == {image_of(builds[0])} != {old_image}
    assert calls_at_the_upgrade < SAMPLES
    [result] = report["results"]
    accuracy, judged = (
        result["metrics"]["accuracy"]["accuracy"],
        result["metrics"]["judge"]["score"],
    )
    assert (report["status"], accuracy["value"]) == ("completed", 0.75)
    assert (accuracy["n"], judged["n"]) == (SAMPLES, SAMPLES)
    assert traffic.calls == traffic.distinct == 2 * SAMPLES
