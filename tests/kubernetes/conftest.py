import os

import pytest

from devstack.kubernetes.node import node
from tests.support.kubernetes import Shell, copy_of_the_project


@pytest.fixture(scope="session")
def environment():
    """Its `kubectl` and `docker` are those of the cluster to test."""
    match os.environ.get("CLUSTER"):
        case "current":
            yield dict(os.environ)
        case None | "":
            with node() as on_its_own_node:
                yield on_its_own_node
        case other:
            pytest.exit(f"CLUSTER is `current` or unset, and not `{other}`")


@pytest.fixture(scope="module")
def shell(environment, tmp_path_factory):
    return Shell(environment, copy_of_the_project(tmp_path_factory.mktemp("project")))
