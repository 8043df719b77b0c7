"""Plain HTTP against a test's own gateway, for tests of what is on the wire."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
from yarl import URL

DEFAULT = "/v1/workspaces/default"
PASSWORD = "correct horse battery"
ROWS = [
    {"id": "1", "input": "1+1", "reference": "2", "old": "2", "new": "2"},
    {"id": "2", "input": "2+2", "reference": "4", "old": "5", "new": "4"},
    {"id": "3", "input": "3+3", "reference": "6", "old": "7", "new": "6"},
]


class Api(httpx.AsyncClient):
    """Relative paths are under the default workspace, and the admin token is sent by default."""

    def __init__(self, platform):
        super().__init__(
            base_url=platform.url + DEFAULT,
            headers=bearer(platform.admin_token),
            timeout=90,
            trust_env=False,
            verify=False,  # it is plain HTTP, and loading the certificates takes longer than a test
        )
        self.platform = platform

    def root(self, path):
        return self.platform.url + path

    async def ok(self, method, path, body=None, **options):
        response = await self.request(method, path, json=body, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def token(self, name, role, workspace="default"):
        path = self.root(f"/v1/workspaces/{workspace}/tokens")
        return (await self.ok("POST", path, {"name": name, "role": role}))["token"]

    async def upload(self, dataset="sums", rows=ROWS, file="rows.jsonl"):
        return await self.ok("PUT", f"datasets/{dataset}/files/{file}", content=json_lines(rows))

    async def run(self, spec, until="completed"):
        return await self.follow(await self.ok("POST", "runs", spec), until)

    async def follow(self, run, until="completed"):
        while run["status"] in ("queued", "running"):
            await asyncio.sleep(0.03)
            run = await self.ok("GET", f"runs/{run['id']}")
        assert run["status"] == until, run
        return run["id"]

    async def every_item(self, path, **params):
        page = await self.ok("GET", path, params=params)
        rest = (
            await self.every_item(path, **params | {"cursor": page["next"]}) if page["next"] else []
        )
        return page["items"] + rest

    @asynccontextmanager
    async def raw_request(self, line, *headers):
        """A connection with a request's head sent, for what a well-behaved client cannot send."""
        address = URL(self.platform.url)
        reader, writer = await asyncio.open_connection(address.host, address.port)
        token = f"Authorization: Bearer {self.platform.admin_token}"
        head = [f"{line} HTTP/1.1", f"Host: {address.host}", token, *headers, "", ""]
        writer.write("\r\n".join(head).encode("latin-1"))
        try:
            yield reader, writer
        finally:
            writer.close()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def offline_spec(task=None, **more):
    """Over `ROWS`, `new` is always right and `old` once."""
    models = [{"name": name, "protocol": "offline", "field": name} for name in ("old", "new")]
    tasks = [{"name": "sums", "dataset": "sums", "metrics": ["accuracy"], **(task or {})}]
    return {"models": models, "tasks": tasks, **more}


def problem_of(response):
    """The status and the field of a reply, which must be a problem document."""
    assert response.headers["Content-Type"] == "application/problem+json", response.text
    problem = response.json()
    assert problem["status"] == response.status_code
    assert problem["title"] and problem["detail"]
    return problem["status"], problem["field"]


def stored_bytes(platform):
    """Everything that an embedded platform keeps of users' data."""
    folder = platform.backends.settings.data
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files)
