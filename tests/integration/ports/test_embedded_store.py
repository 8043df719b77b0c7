import signal
import stat
import subprocess
import sys

import pytest

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.process.settings import Settings

WRITE_THEN_DIE = """
import asyncio, os, signal, sys
from evalbus_shared.platform.ports.connect import connected
from evalbus_shared.platform.ports.documents import Record
from evalbus_shared.platform.process.settings import Settings

async def main():
    async with connected(Settings(data=sys.argv[1])) as backends:
        await backends.blobs.put("w/blob", b"kept")
        await backends.documents.insert("things", [Record("key", "kept")])
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


async def test_a_killed_process_leaves_its_writes_and_no_lock(embedded_settings):
    killed = subprocess.run([sys.executable, "-c", WRITE_THEN_DIE, embedded_settings.data])
    assert killed.returncode == -signal.SIGKILL
    async with connected(embedded_settings) as backends:
        assert await backends.blobs.get("w/blob") == b"kept"
        assert (await backends.documents.get("things", ["key"]))[0].body == "kept"


async def test_a_folder_in_use_is_refused(embedded_backends, embedded_settings):
    with pytest.raises(InvalidInputError, match="another evalbus process is using"):
        async with connected(embedded_settings):
            pass


async def test_secrets_are_made_once_and_only_their_owner_reads_them(embedded_settings):
    async with connected(embedded_settings) as first:
        pass
    async with connected(embedded_settings) as second:
        assert second.settings == first.settings
    assert first.settings.secret_key != first.settings.admin_token
    for name in ("secret-key", "admin-token"):
        assert stat.S_IMODE((embedded_settings.data / name).stat().st_mode) == 0o600


async def test_a_secret_that_is_set_is_not_written_down(tmp_path):
    async with connected(Settings(data=tmp_path, admin_token="mine")) as backends:
        assert backends.settings.admin_token.get_secret_value() == "mine"
    assert not (tmp_path / "admin-token").exists()


@pytest.mark.parametrize(
    ("obstacle", "cause"), [("store", "cannot keep data in"), ("store/documents.db", "cannot open")]
)
async def test_a_folder_that_cannot_be_a_store_is_named(tmp_path, obstacle, cause):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).write_text("something else altogether")
    with pytest.raises(InvalidInputError, match=cause):
        async with connected(Settings(data=tmp_path / "store")):
            pass
