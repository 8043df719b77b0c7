"""An installation on Kubernetes, made by the manual's commands, and a user in a pod beside it."""

import io
import json
import os
import re
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import wait_until
from tests.support.deployment import ROOT

IN_PODS = ROOT / "tests/kubernetes/in_pods"
NAMESPACES = ("evalbus", "evalbus-sandbox", "evalbus-test")
GATEWAY = "http://evalbus-gateway.evalbus.svc"
MODEL = "http://model.evalbus-test.svc:8000"


class Shell:
    """Runs commands in a copy of the project, with the `kubectl` and `docker` of one cluster."""

    def __init__(self, environment, folder):
        self.environment = environment
        self.folder = folder

    def __call__(self, *command, given=b""):
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, input=given, capture_output=True
        )
        output = done.stdout.decode()
        assert not done.returncode, f"{command[:8]}\n{output[-3000:]}{done.stderr.decode()[-3000:]}"
        return output

    def kubectl(self, *arguments, namespace="evalbus", given=b""):
        return self("kubectl", "--namespace", namespace, *arguments, given=given)

    def documented(self, *, containing):
        """The commands of the block in deploy.md that has these words."""
        page = (self.folder / "docs/how-to/deploy.md").read_text()
        [block] = [b for b in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if containing in b]
        return [line for line in block.replace("\\\n", " ").splitlines() if line.strip()]

    def follow(self, commands):
        for command in commands:
            self("bash", "-ec", command)
            if command.startswith("docker build") and (load := os.environ.get("CLUSTER_LOAD")):
                self("bash", "-ec", f"{load} {image_of(command)}")

    def install(self):
        """Gives the name of the image. The last command never ends, so it is left out."""
        *commands, _ = self.documented(containing="overlays/trial")
        self.follow(commands)
        self.wait_until_ready()
        return image_of(commands[0])

    def wait_until_ready(self):
        for namespace in NAMESPACES:
            names = self.kubectl("get", "statefulset,deployment", "-o", "name", namespace=namespace)
            for name in names.split():
                self.kubectl("rollout", "status", name, "--timeout=10m", namespace=namespace)

    def secrets(self):
        return dict(line.split("=", 1) for line in (self.folder / ".env").read_text().split())

    def pods(self, component):
        selector = f"--selector=app.kubernetes.io/component={component}"
        listed = json.loads(self.kubectl("get", "pods", selector, "-o", "json"))["items"]
        return [pod["metadata"]["name"] for pod in listed]

    def scale(self, component, replicas):
        self.kubectl("scale", f"deployment/evalbus-{component}", f"--replicas={replicas}")

    def wait_until_only(self, component, replicas):
        """A pod that was replaced or scaled away is still at work while it drains."""
        wait_until(lambda: len(self.pods(component)) == replicas, seconds=300)


def image_of(build):
    return re.match(r"docker build --tag (\S+)", build)[1]


def copy_of_the_project(folder, commit=None):
    """That commit, or else the working tree without what git ignores."""
    listed = "git ls-files -z --cached --others --exclude-standard"
    pack = f"git archive {commit}" if commit else f"{listed} | tar c --null --files-from -"
    subprocess.run(["sh", "-ec", f'{pack} | tar x --directory "$0"', folder], cwd=ROOT, check=True)
    return folder


@contextmanager
def removed_afterwards(shell):
    """Refuses a cluster in which somebody's installation would be lost."""
    there = shell("kubectl", "get", "namespace", *NAMESPACES, "--ignore-not-found", "-o", "name")
    assert not there, f"these tests make and delete what this cluster already has:\n{there}"
    try:
        yield
    finally:
        print(shell("kubectl", "get", "pods", "--all-namespaces"))
        shell("kubectl", "delete", "namespace", *NAMESPACES, "--ignore-not-found")


@dataclass
class Traffic:
    calls: int
    distinct: int
    seconds: float


class User:
    """A pod with the command line. It knows evalbus only by the gateway's Service."""

    def __init__(self, shell, name, image):
        self._shell = shell
        self._name = name
        settings = {"EVALBUS_URL": GATEWAY, "EVALBUS_TOKEN": shell.secrets()["EVALBUS_ADMIN_TOKEN"]}
        _start_pod(shell, name, image, ["sleep", "infinity"], settings)

    def run(self, *command, given=b""):
        return self._shell.kubectl(
            "exec", "--stdin", self._name, "--", *command, namespace="evalbus-test", given=given
        )

    def evalbus(self, *arguments):
        return json.loads(self.run("evalbus", *arguments, "--json"))

    def python(self, program, *arguments):
        return self.run("python", "-c", program, *arguments)

    def put(self, files):
        """A file is a path to copy, a list of rows, or a document."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, file in files.items():
                entry, content = tarfile.TarInfo(name), _as_text(file).encode()
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))
        self.run("tar", "x", given=archive.getvalue())

    def submit(self, spec, files):
        self.put({"eval.json": spec, **files})
        program = "import evalbus; print(evalbus.Client().runs.create_from_file('eval.json').id)"
        return self.python(program).strip()

    def report(self, run):
        self.python(
            "import evalbus, sys; evalbus.Client().runs.wait(sys.argv[1], timeout=900)", run
        )
        return self.evalbus("runs", "report", run)

    def traffic(self, method="GET"):
        """What the model has been asked since `DELETE`."""
        program = (
            "import http.client, sys; model = http.client.HTTPConnection(sys.argv[1]); "
            "model.request(sys.argv[2], '/traffic'); print(model.getresponse().read().decode())"
        )
        return Traffic(**json.loads(self.python(program, MODEL.removeprefix("http://"), method)))

    def wait_for_calls(self, count):
        wait_until(lambda: self.traffic().calls >= count, seconds=300)


def _as_text(file):
    if isinstance(file, Path):
        return file.read_text()
    if isinstance(file, list):
        return "".join(json.dumps(row) + "\n" for row in file)
    return file if isinstance(file, str) else json.dumps(file)


def start_the_model(shell, image):
    shell("kubectl", "create", "namespace", "evalbus-test")
    files = [IN_PODS / "model.py", ROOT / "tests/support/fake_protocols.py"]
    options = [f"--from-file={file}" for file in files]
    shell.kubectl("create", "configmap", "programs", *options, namespace="evalbus-test")
    shell.kubectl("wait", "--for=create", "serviceaccount/default", namespace="evalbus-test")
    command = ["python", "/programs/model.py"]
    _start_pod(shell, "model", image, command, {"PYTHONPATH": "/programs"}, port=8000)
    shell.kubectl("expose", "pod", "model", "--port=8000", namespace="evalbus-test")


def model(name, seconds, **keys):
    return {"name": name, "model": name, "url": f"{MODEL}/{seconds}/v1", **keys}


def _start_pod(shell, name, image, command, settings, port=None):
    container = {
        "name": name,
        "image": image,
        "command": command,
        "workingDir": "/tmp",
        "env": [{"name": key, "value": value} for key, value in settings.items()],
        "volumeMounts": [{"name": "programs", "mountPath": "/programs"}],
        "readinessProbe": port and {"tcpSocket": {"port": port}, "periodSeconds": 2},
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name, "evalbus/subscriber": "true"}},
        "spec": {
            "containers": [container],
            "volumes": [{"name": "programs", "configMap": {"name": "programs"}}],
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
        },
    }
    shell.kubectl("create", "-f", "-", namespace="evalbus-test", given=json.dumps(pod).encode())
    shell.kubectl(
        "wait", "--for=condition=Ready", f"pod/{name}", "--timeout=5m", namespace="evalbus-test"
    )


def figures_of(report):
    """All of the results but what a call cost and how long it took."""
    results = [result | {"usage": None} for result in report["results"]]
    return report["status"], report["verdict"], results, report["comparisons"]
