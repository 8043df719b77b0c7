"""The embedded store's folder: one process at a time, and the secrets that it keeps."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import SecretStr

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.platform.process.settings import Settings

ADMIN_TOKEN_FILE = "admin-token"
DATABASE_FILE = "documents.db"
_SECRET_KEY_FILE = "secret-key"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and hold it. The system drops the lock when the process dies."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise InvalidInputError(f"cannot keep data in {folder}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInputError(
                f"another evalbus process is using {folder}. Wait for it to end, or choose another "
                "folder with --data. If it is a server, set EVALBUS_URL and EVALBUS_TOKEN to use it"
            ) from None
        yield


def with_secrets(settings: Settings) -> Settings:
    """Fill in the secrets that are unset with those that the folder keeps."""
    secret_key = settings.secret_key or _stored_secret(settings.data / _SECRET_KEY_FILE)
    admin_token = settings.admin_token or _stored_secret(settings.data / ADMIN_TOKEN_FILE)
    return settings.model_copy(update={"secret_key": secret_key, "admin_token": admin_token})


def _stored_secret(path: Path) -> SecretStr:
    if not path.exists():
        draft = path.with_suffix(".new")
        draft.touch(mode=0o600)
        with draft.open("w") as file:
            file.write(secrets.token_hex(32) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    return SecretStr(path.read_text().strip())
