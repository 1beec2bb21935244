"""Tests that emowatch and its servers accept the command lines, environments and probes in deploy/."""

import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import pytest
import typer.main

from emowatch.cli import app
from emowatch.settings import Settings
from tests.deploy.rendering import (
    REPOSITORY_ROOT,
    SECRETS,
    get_compose_container,
    get_kubernetes_container,
    get_named_ports,
    render_services,
)
from tests.support.running import build_environment
from tests.support.servers import RedisServer, TritonServer, find_free_port, wait_until
from tests.support.servers.process import HOST, Server

SETTING_VARIABLES = {f"EMOWATCH_{name.upper()}" for name in Settings.model_fields}


def get_status_code(port, path):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{HOST}:{port}{path}", trust_env=False).status_code


class ComposeRedis(RedisServer):
    def __init__(self):
        super().__init__(*render_services()["redis"]["command"][1:])

    @property
    def url(self):
        return (
            get_compose_container("worker").environment["EMOWATCH_REDIS"].replace("redis:6379", self.address)
        )

    def build_command(self):
        return [
            self.executable,
            "--bind",
            HOST,
            "--port",
            str(self.port),
            "--dir",
            self.directory,
            *self.options,
        ]


class ComposeTriton(TritonServer):
    def __init__(self):
        super().__init__()
        self.http_port = find_free_port()

    def build_command(self):
        compose_flags = [
            flag.replace("/models", str(REPOSITORY_ROOT / "model_repo"))
            for flag in get_compose_container("triton").arguments
        ]
        ports = {"http": self.http_port, "grpc": self.port, "metrics": self.metrics_port}
        return [
            self.executable,
            *compose_flags,
            *(f"--{name}-address={HOST}" for name in ports),
            *(f"--{name}-port={port}" for name, port in ports.items()),
            f"--backend-config=python,shm-region-prefix-name={self.directory.name}",
        ]


class ComposeService(Server):
    """Runs the command of the Compose service `name` on loopback, with `overrides` in its environment."""

    def __init__(self, name, overrides):
        super().__init__()
        self.container = get_compose_container(name)
        self.environment = build_environment() | self.container.environment | overrides

    def build_command(self):
        script = Path(sys.executable).with_name("emowatch")
        return [script, *self.container.arguments, f"--host={HOST}", f"--port={self.port}"]

    def _spawn(self):
        super()._spawn(env=self.environment)

    def is_ready(self):
        return get_status_code(self.port, "/readyz") == 200


@pytest.mark.parametrize("get_container", [get_compose_container, get_kubernetes_container])
@pytest.mark.parametrize("name", ["worker", "dashboard"])
def test_container_flags_and_variables_are_valid_and_probes_use_the_listening_port(get_container, name):
    (command, *flags), environment, probes = get_container(name)
    options = typer.main.get_command(app).commands[command].make_context(command, flags).params
    assert options["host"] == "0.0.0.0"
    assert {port for port, _ in probes} == {options["port"]}

    assert set(environment) <= SETTING_VARIABLES
    settings = Settings(
        **{name.removeprefix("EMOWATCH_").lower(): value for name, value in environment.items()}
    )
    assert all([settings.kafka, settings.redis, settings.triton])
    assert settings.token or command != "serve", (
        "the dashboard would refuse to start on a non-loopback address without a token"
    )


def test_published_dashboard_port_matches_its_probe_port():
    [(port, _)] = get_compose_container("dashboard").probes
    assert [mapping["target"] for mapping in render_services()["dashboard"]["ports"]] == [port]


def test_triton_containers_use_the_default_ports():
    assert get_named_ports("triton") == {"http": 8000, "grpc": 8001, "metrics": 8002}
    assert {
        port for port, _ in get_compose_container("triton").probes | get_kubernetes_container("triton").probes
    } == {8000}
    assert set(get_kubernetes_container("triton").arguments) <= set(get_compose_container("triton").arguments)


def test_compose_commands_start_pass_every_probe_and_score_a_turn(kafka):
    with ExitStack() as stack:
        redis = stack.enter_context(ComposeRedis())
        triton = stack.enter_context(closing(ComposeTriton()))
        overrides = {
            "EMOWATCH_KAFKA": kafka.address,
            "EMOWATCH_REDIS": redis.url,
            "EMOWATCH_TRITON": triton.address,
        }
        overrides["EMOWATCH_TOPIC_PREFIX"] = f"stack-{redis.port}"  # the broker may be shared
        worker = stack.enter_context(closing(ComposeService("worker", overrides)))
        dashboard = stack.enter_context(closing(ComposeService("dashboard", overrides)))
        for server in (triton, worker, dashboard):
            server._spawn()
        for server in (triton, worker, dashboard):
            server.start()

        for name, port in {
            "triton": triton.http_port,
            "worker": worker.port,
            "dashboard": dashboard.port,
        }.items():
            for _, path in get_compose_container(name).probes | get_kubernetes_container(name).probes:
                assert get_status_code(port, path) == 200, (name, path)
        for port in (triton.metrics_port, worker.port):
            # Prometheus 3 drops a scrape that has no content type.
            metrics = httpx.get(f"http://{HOST}:{port}/metrics", trust_env=False)
            assert metrics.headers["content-type"].startswith("text/plain")

        with redis.create_client() as client:
            redis_config = client.config_get("appendonly", "maxmemory-policy", "save", "requirepass")
        assert redis_config == {
            "appendonly": "yes",
            "maxmemory-policy": "noeviction",
            "save": "",
            "requirepass": SECRETS["REDIS_PASSWORD"],
        }

        assert get_status_code(dashboard.port, "/v1/conversations") == 401
        headers = {"Authorization": f"Bearer {SECRETS['EMOWATCH_TOKEN']}"}
        with httpx.Client(
            base_url=f"http://{dashboard.address}", headers=headers, trust_env=False, timeout=30
        ) as client:
            turn = {"conversation_id": "c", "speaker": "user", "text": "You useless idiot."}
            client.post("/v1/turns", json=turn).raise_for_status()
            [scored_turn] = wait_until(
                lambda: client.get("/v1/conversations/c").json().get("turns"), description="the turn"
            )
        assert scored_turn["emotion"] == "abusive"
