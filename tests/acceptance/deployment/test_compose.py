import asyncio
import re
import shutil
import socket
import subprocess
import sys

import pytest
import yaml

from devstack.tools import tool
from evalbus.launcher import _NEEDED_BY, ALL
from evalbus_scorer.metrics.execution.server import serving
from evalbus_shared.platform.process.settings import Settings
from tests.support.deployment import ROOT, new_secrets

COMPOSE = yaml.safe_load((ROOT / "compose.yaml").read_text())
SERVICES = COMPOSE["services"]
# A setting that is not here goes to all the services that have back ends.
READERS = {
    **dict.fromkeys(("data", "adopt_runs"), ()),  # only for an embedded server
    **dict.fromkeys(("host", "port"), ()),  # The image's own; `ports` says where to publish it.
    **_NEEDED_BY,
    "old_secret_keys": _NEEDED_BY["secret_key"],
    "oidc_client_secret": ["registry"],
    "code_sandbox_url": ["scorer"],
    "code_pythons": ["scorer", "sandbox"],
    "code_programs": ["sandbox"],
    **dict.fromkeys(("drain_seconds", "log_level"), (*ALL, "sandbox")),
}


def variable_of(setting):
    return f"EVALBUS_{setting.upper()}"


def wanted_by(service):
    names = (name for name in Settings.model_fields if service in READERS.get(name, ALL))
    return set(map(variable_of, names))


@pytest.mark.parametrize("service", [*ALL, "sandbox"])
def test_every_setting_is_passed_on_to_those_that_read_it_and_a_secret_to_no_other(service):
    given = SERVICES[service]["environment"]
    assert SERVICES[service]["command"] == ["serve", service]
    assert {name for name in given if name.startswith("EVALBUS_")} == wanted_by(service)
    for name, value in given.items():
        assert re.fullmatch(rf"\$\{{{name}:[-?].*\}}", value)


def test_only_the_scorer_shares_the_sandboxs_network_and_only_the_sandbox_is_unconfined():
    sandbox = SERVICES["sandbox"]
    [network] = sandbox["networks"]
    members = {name for name, each in SERVICES.items() if network in each.get("networks", [])}
    assert members == {"sandbox", "scorer"} and COMPOSE["networks"][network]["internal"]
    assert not sandbox.keys() & {"ports", "extra_hosts", "privileged", "cap_add", "env_file"}
    assert (sandbox["volumes"], sandbox["cap_drop"], sandbox["init"]) == (["/tmp"], ["ALL"], True)
    assert [name for name, each in SERVICES.items() if "unconfined" in str(each)] == ["sandbox"]


def test_each_image_is_built_once():
    built_images = sorted(each["image"] for each in SERVICES.values() if "build" in each)
    assert built_images == ["evalbus", "evalbus-minio"]


async def test_the_health_check_ignores_a_proxy():
    *_, program = SERVICES["sandbox"]["healthcheck"]["test"]
    async with serving(Settings(port=0)) as url:
        with socket.socket() as refuses:
            refuses.bind(("127.0.0.1", 0))
            proxy = {"http_proxy": f"http://127.0.0.1:{refuses.getsockname()[1]}"}
            program = program.replace("http://127.0.0.1:8400", url)
            assert url in program
            check = await asyncio.create_subprocess_exec(sys.executable, "-c", program, env=proxy)
            assert await check.wait() == 0


def test_following_the_manual_again_keeps_the_secrets(tmp_path):
    page = (ROOT / "docs/how-to/deploy.md").read_text()
    for_compose, for_kubernetes = re.findall(r"(?m)^.*new-secrets > .*$", page)
    (tmp_path / "deploy").mkdir()
    shutil.copy(ROOT / "deploy/new-secrets", tmp_path / "deploy")
    secrets = set()
    for command in (for_compose, for_kubernetes, for_compose):
        subprocess.run(["bash", "-ec", command], cwd=tmp_path, check=True)
        secrets.add((tmp_path / ".env").read_text())
    [kept] = secrets
    assert "EVALBUS_SECRET_KEY=" in kept and (tmp_path / ".env").stat().st_mode & 0o077 == 0


@pytest.mark.deployment
def test_compose_reads_its_file_and_refuses_to_start_without_secrets(tmp_path):
    def config(values):
        (tmp_path / "env").write_text("".join(f"{k}={v}\n" for k, v in values.items()))
        command = [tool("docker-compose"), "--env-file", tmp_path / "env", "config"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert "is missing a value" in config({}).stderr
    scorer = yaml.safe_load(config(new_secrets()).stdout)["services"]["scorer"]
    assert scorer["environment"]["EVALBUS_CODE_SANDBOX_URL"] == "http://sandbox:8400"

    values = new_secrets() | {variable_of(name): name for name in Settings.model_fields}
    services = yaml.safe_load(config(values).stdout)["services"]
    for service in (*ALL, "sandbox"):
        wanted = {name: values[name] for name in wanted_by(service)}
        assert wanted.items() <= services[service]["environment"].items()
