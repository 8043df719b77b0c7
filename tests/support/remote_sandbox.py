"""A loopback server with SandboxFusion's `/run_code`. It isolates nothing: the code is ours."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _run(request, home):
    assert request["language"] == "python"
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-"],
            input=request["code"],
            capture_output=True,
            text=True,
            env=os.environ | {"HOME": home},
            timeout=request["run_timeout"],
        )
    except subprocess.TimeoutExpired:
        return {"status": "Failed", "message": "", "run_result": {"status": "TimeLimitExceeded"}}
    result = {"return_code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
    status = "Failed" if done.returncode else "Success"
    return {"status": status, "message": "", "run_result": {"status": "Finished", **result}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.programs.append(request["code"])
        if self.server.breaks_on in request["code"]:
            reply = {"status": "SandboxError", "message": "no room left", "run_result": None}
        else:
            reply = _run(request, self.server.home)
        self.send_response(200 if self.path == "/run_code" else 404)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def remote_sandbox(breaks_on):
    with (
        tempfile.TemporaryDirectory() as home,
        ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server,
    ):
        server.programs, server.breaks_on, server.home = [], breaks_on, home
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
