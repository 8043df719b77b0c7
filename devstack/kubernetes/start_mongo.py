"""What MongoDB's own image does: make the root user at the first start, then ask for passwords."""

import os
import subprocess
from pathlib import Path

from pymongo import MongoClient

MONGOD = ["/opt/mongodb/bin/mongod", "--dbpath", "/data/db"]
HAS_USER = Path("/data/db/has-user")


def make_root_user() -> None:
    name, password = (os.environ[f"MONGO_INITDB_ROOT_{key}"] for key in ("USERNAME", "PASSWORD"))
    with subprocess.Popen(MONGOD) as server:
        client: MongoClient[dict[str, object]] = MongoClient(serverSelectionTimeoutMS=300_000)
        client.admin.command("createUser", name, pwd=password, roles=["root"])
        server.terminate()
    HAS_USER.touch()


if __name__ == "__main__":
    if not HAS_USER.exists():
        make_root_user()
    os.execv(MONGOD[0], [*MONGOD, "--auth", "--bind_ip_all"])
