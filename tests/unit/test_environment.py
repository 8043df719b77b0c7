"""uv installs from wherever the user has told pip to."""

import os

import pytest

from devstack.environment import pip_options, uv_flags, uv_variables

PIP_CONF = """
[global]
index-url = http://127.0.0.1/overridden/
extra-index-url =
    file:///first
    file:///second
trusted-host = 127.0.0.1
proxy = http://127.0.0.1/overridden/

[install]
index-url = http://ann:p=ss'word@127.0.0.1/simple/
find-links = /wheels /more-wheels
no-index = yes

[download]
client-cert = /not-for-installing.pem
"""


@pytest.fixture
def options(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text(PIP_CONF)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_PROXY", "http://127.0.0.1:3128")
    return pip_options()


def test_uv_gets_what_pip_install_would_use(options):
    variables, flags = uv_variables(options), uv_flags(options)

    assert variables["UV_INDEX_URL"] == "http://ann:p=ss'word@127.0.0.1/simple/"
    assert variables["UV_EXTRA_INDEX_URL"] == "file:///first file:///second"
    assert variables["UV_INSECURE_HOST"] == "127.0.0.1"
    assert variables["HTTPS_PROXY"] == "http://127.0.0.1:3128"
    assert "SSL_CLIENT_CERT" not in variables
    assert {"--find-links=/wheels", "--find-links=/more-wheels", "--no-index"} <= set(flags)
    assert "ann" not in " ".join(flags)
