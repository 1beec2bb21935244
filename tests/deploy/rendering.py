"""Renders the files in deploy/ with docker-compose and kustomize, without a container engine or cluster."""

import json
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML

from tests.support.servers import find_program
from tests.support.servers.prometheus import DEPLOY_DIRECTORY

REPOSITORY_ROOT = DEPLOY_DIRECTORY.parent
SECRETS = {"EMOWATCH_TOKEN": "a1" * 24, "REDIS_PASSWORD": "b2" * 24, "GRAFANA_PASSWORD": "c3" * 24}
# The contents of the Kubernetes Secret that docs/deploy.md tells users to create.
CLUSTER_SECRET = {"EMOWATCH_TOKEN": SECRETS["EMOWATCH_TOKEN"], "EMOWATCH_REDIS": "redis://redis.example:6379"}
yaml = YAML(typ="safe")


class Container(NamedTuple):
    arguments: list
    environment: dict
    probes: set
    """The (port, path) of each HTTP probe."""


def _run_tool(name, *arguments, environment=None):
    path = shutil.which(REPOSITORY_ROOT / ".servers/deploy/bin" / name) or find_program(
        name, ".ci/run installs it"
    )
    inherited = {variable: os.environ[variable] for variable in ("PATH", "HOME") if variable in os.environ}
    environment = inherited | (environment or {})
    return subprocess.run([path, *arguments], env=environment, capture_output=True, text=True)


def run_compose_config(*overrides, secrets=SECRETS):
    """Run `docker-compose config` with the files `overrides` and the variables `secrets`."""
    # An empty project directory excludes the .env and emowatch.env of a stack that runs from this checkout.
    with tempfile.TemporaryDirectory() as temporary_directory:
        project_directory = Path(temporary_directory).resolve() / "deploy"
        project_directory.mkdir()
        files = [f"--file={DEPLOY_DIRECTORY / name}" for name in ("compose.yaml", *overrides)]
        arguments = [f"--project-directory={project_directory}", *files, "config", "--format=json"]
        result = _run_tool("docker-compose", *arguments, environment=secrets)
    result.stdout = result.stdout.replace(str(project_directory.parent), str(REPOSITORY_ROOT))
    return result


@cache
def render_services(*overrides):
    result = run_compose_config(*overrides)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@cache
def render_manifests(overlay="base"):
    """Return the manifests of the kustomization `overlay`, keyed by kind and then by name."""
    result = _run_tool("kustomize", "build", DEPLOY_DIRECTORY / "kubernetes" / overlay)
    assert (result.returncode, result.stderr) == (0, "")
    manifests_by_kind = {}
    for manifest in yaml.load_all(result.stdout):
        manifests_by_kind.setdefault(manifest["kind"], {})[manifest["metadata"]["name"]] = manifest
    return manifests_by_kind


def get_pod_template(name, overlay="base"):
    return render_manifests(overlay)["Deployment"][name]["spec"]["template"]


def get_named_ports(name):
    return {
        port["name"]: port["containerPort"]
        for port in get_pod_template(name)["spec"]["containers"][0]["ports"]
    }


def get_compose_container(name):
    service = render_services()[name]
    port, path = (
        service["healthcheck"]["test"][-1].split("'")[1].removeprefix("http://127.0.0.1:").split("/", 1)
    )
    return Container(service["command"], service.get("environment", {}), {(int(port), f"/{path}")})


def get_kubernetes_container(name):
    [container] = get_pod_template(name)["spec"]["containers"]
    environment = {}
    for source in container.get("envFrom", ()):
        if "secretRef" in source:
            environment |= CLUSTER_SECRET
        else:
            environment |= render_manifests()["ConfigMap"][source["configMapRef"]["name"]]["data"]
    environment |= {variable["name"]: variable["value"] for variable in container.get("env", ())}
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
    ports = get_named_ports(name)
    return Container(
        container["args"], environment, {(ports[probe["port"]], probe["path"]) for probe in probes}
    )
