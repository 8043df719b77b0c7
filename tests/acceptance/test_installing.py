"""The quickstart works from an installed copy, away from the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def call(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=CHECKOUT)
    return next(folder.glob("*.whl"))


def check_the_quickstart(installation, cwd):
    evalbus = installation / "bin" / "evalbus"
    call(evalbus, "init", "demo", cwd=cwd)
    output = call(evalbus, "run", "demo/eval.yaml", "--out", "out", cwd=cwd)
    assert "example-careful is better than example-hasty" in output


def test_the_wheel_holds_all_that_the_quickstart_needs(tmp_path):
    """Quick, because it borrows this environment's libraries."""
    installation = tmp_path / "venv"
    venv.create(installation)
    pip = (sys.executable, "-m", "pip", "--python", installation / "bin" / "python")
    call(*pip, "install", "--no-deps", "--no-index", build_wheel(tmp_path), cwd=tmp_path)
    # A folder named in a .pth file is not searched for more of them, so the checkout stays out.
    [site] = installation.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    check_the_quickstart(installation, tmp_path)


@pytest.mark.deployment
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_environment_gets_every_dependency(source, tmp_path):
    installation = tmp_path / "venv"
    venv.create(installation, with_pip=True)
    package = build_wheel(tmp_path) if source == "wheel" else f"git+{CHECKOUT.as_uri()}"
    call(installation / "bin" / "pip", "install", package, cwd=tmp_path)
    check_the_quickstart(installation, tmp_path)
