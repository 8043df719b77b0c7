"""A sandbox elsewhere: evalbus's own sandbox server, or SandboxFusion."""

import json
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address

from evalbus_scorer.metrics.execution.jobs import (
    Job,
    Outcome,
    SandboxAwayError,
    SandboxError,
    UnsupportedError,
    unknown_python,
)
from evalbus_scorer.metrics.execution.protocol import PATH, Reply, RunCode, encoded
from evalbus_shared.domain.lazy import lazy_imports
from evalbus_shared.domain.messages import say

with lazy_imports():
    import httpx

_PAUSES = (0.5, 2)  # before each further try of a job that the server took, and failed to run
_POLL_SECONDS = 0.5
_CONNECT_SECONDS = 3
_QUEUE_SECONDS, _TRIAL_QUEUE_SECONDS = 20, 2
_SPARE_SECONDS = 30
# SandboxFusion has one Python of its own, which hands the script to the one that is named.
_IN_ANOTHER_PYTHON = """\
import os, sys, tempfile
place = os.path.expanduser({place!a})
python = os.path.join(place, "bin/python") if os.path.isdir(place) else place
script = tempfile.TemporaryFile()
script.write({script!a}.encode())
script.seek(0)
os.dup2(script.fileno(), 0)
variables = dict(each for each in os.environ.items() if not each[0].startswith("PYTHON"))
variables.update(PYTHONHASHSEED="0", MALLOC_ARENA_MAX="1")
try:
    os.execve(python, [python, "-s", "-X", "utf8", "-"], variables)
except OSError as error:
    sys.exit(python + ": " + error.strerror)
"""


class _BusyError(Exception):
    """The server is there, and has not taken the job."""


@dataclass(frozen=True)
class RemoteSandbox:
    """`pythons` are paths on SandboxFusion's machine; the sandbox server has its own setting.

    It waits for a busy server without end, and for one that is away for `patience` seconds.
    """

    url: str = field(repr=False)
    pythons: Mapping[str, str] = field(default_factory=dict)
    patience: float = 60
    trial_patience: float = 8

    def advice(self, cause: str) -> str:
        return say("metric.check_remote_sandbox")

    def run(self, job: Job) -> Outcome:
        while True:
            try:
                return self._run(job, _QUEUE_SECONDS, self.patience)
            except _BusyError:
                time.sleep(_POLL_SECONDS)

    def passes(self, job: Job) -> bool:
        try:
            return self._run(job, _TRIAL_QUEUE_SECONDS, self.trial_patience).passed
        except _BusyError:  # The sandbox server refuses what it cannot run before it queues it.
            return True

    def _run(self, job: Job, queue_seconds: float, patience: float) -> Outcome:
        """The tries are few, since it may be this job that brings the server down."""
        script = job.script()
        if job.python is not None and job.python in self.pythons:
            script = _IN_ANOTHER_PYTHON.format(place=self.pythons[job.python], script=script)
        request = RunCode(
            code=script, run_timeout=job.wall_seconds, job=job, queue_seconds=queue_seconds
        )
        for pause in _PAUSES:
            try:
                return self._outcome(job, self._reply_to(request, patience))
            except UnsupportedError:
                raise
            except SandboxError:
                time.sleep(pause)
        return self._outcome(job, self._reply_to(request, patience))

    def _outcome(self, job: Job, reply: Reply) -> Outcome:
        if reply.outcome:
            return reply.outcome
        if reply.unsupported:
            raise UnsupportedError(reply.message, reply.unsupported)
        result = reply.run_result
        if reply.status == "SandboxError" or result is None:
            cause = reply.message if len(reply.message) <= 400 else reply.message[-400:]
            raise SandboxError(say("metric.remote_sandbox_failed", cause=cause))
        # Only SandboxFusion replies in this way, and it has not read the job.
        if job.processes:
            raise UnsupportedError(say("metric.remote_processes"), "processes")
        if job.python is not None and job.python not in self.pythons:
            raise unknown_python(job.python, self.pythons)
        if result.status == "TimeLimitExceeded":
            return Outcome(timed_out=True)
        return job.outcome(result.stdout or "", result.stderr or "", result.return_code)

    def _reply_to(self, request: RunCode, patience: float) -> Reply:
        try:
            response = self._post(request, patience)
            if response.status_code in (429, 503):
                raise _BusyError
            return Reply.model_validate(json.loads(response.raise_for_status().content))
        except httpx.HTTPStatusError as error:
            cause = f"HTTP {error.response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            cause = type(error).__name__  # Its text could show a password in the address.
        raise SandboxError(say("metric.remote_sandbox_silent", cause=cause))

    def _post(self, request: RunCode, patience: float) -> "httpx.Response":
        url = self.url.rstrip("/").removesuffix(PATH) + PATH
        seconds = request.queue_seconds + request.run_timeout + _SPARE_SECONDS
        timeout = httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        body, headers = encoded(request), {"Content-Type": "application/json"}
        deadline = time.monotonic() + patience
        while True:
            try:
                # A connection for each job spreads them over the servers behind one address.
                response = httpx.post(
                    url,
                    content=body,
                    headers=headers,
                    timeout=timeout,
                    verify=_authorities(),
                    trust_env=not _is_internal(url),
                )
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                cause = type(error).__name__
            else:
                if response.status_code != 503 or "Retry-After" in response.headers:
                    return response
                cause = "HTTP 503"  # from a proxy that has no server behind it
            if time.monotonic() >= deadline:
                raise SandboxAwayError(say("metric.sandbox_away", cause=cause))
            time.sleep(_POLL_SECONDS)


def _is_internal(url: str) -> bool:
    """No proxy could reach this machine's loopback, a container's name or a cluster's Service."""
    host = httpx.URL(url).host
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return "." not in host or host.endswith((".svc", ".svc.cluster.local"))


@cache
def _authorities() -> ssl.SSLContext:
    """Reading them takes as long as running a program."""
    return httpx.create_ssl_context()
