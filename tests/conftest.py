import os
import signal
from pathlib import Path

import pytest

from devstack.tools import tool
from evalbus_shared.platform.process.logs import configure_logs

pytest_plugins = [
    "tests.support.tuning",
    "tests.support.servers",
    "tests.support.cluster",
    "tests.support.fake_endpoint",
    "tests.support.fake_batches",
    "tests.support.mirror",
    "tests.support.platform",
    "tests.support.seaweed",
    "tests.support.token_endpoint",
    "tests.support.tool_server",
]

PUBLIC_DATA = os.environ.get("EVALBUS_TEST_DATA")

# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _without_the_developers_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("EVALBUS_") and not name.startswith("EVALBUS_TEST_"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _bubblewrap_on_the_path():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(tool('bwrap')).parent}")
        yield


@pytest.fixture(autouse=True)
def _logs_as_in_production():
    configure_logs("warning")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public datasets, which are read in place."""
    if not PUBLIC_DATA:
        pytest.skip("set EVALBUS_TEST_DATA to the folder that holds the public datasets")
    return Path(PUBLIC_DATA).resolve()
