"""Tests the Compose files and the Dockerfile in deploy/."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.deploy.rendering import (
    DEPLOY_DIRECTORY,
    REPOSITORY_ROOT,
    SECRETS,
    render_services,
    run_compose_config,
    yaml,
)
from tests.support.servers import find_program

DOCKERFILE = (DEPLOY_DIRECTORY / "Dockerfile").read_text()
BUILD_STAGES = {stage.split("\n")[0].split()[-1]: stage for stage in DOCKERFILE.split("\nFROM ")[1:]}
PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())


def get_mount_source(service, path):
    """Return the host path or volume that is mounted at `path` in the container of `service`."""
    [volume] = [
        volume
        for volume in render_services()[service]["volumes"]
        if Path(path).is_relative_to(volume["target"])
    ]
    return Path(volume["source"], Path(path).relative_to(volume["target"]))


def get_config_path(service):
    return get_mount_source(
        service, dict(flag.split("=") for flag in render_services()[service]["command"])["--config.file"]
    )


@pytest.mark.parametrize("overrides", [(), ("compose.gpu.yaml",)])
def test_published_ports_bind_to_loopback_and_exclude_redis_and_triton(overrides):
    services = render_services(*overrides)
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert set(published) == {"kafka", "dashboard", "prometheus", "alertmanager", "grafana"}
    assert {port.get("host_ip") for ports in published.values() for port in ports} == {"127.0.0.1"}
    assert not any("network_mode" in service for service in services.values())


@pytest.mark.parametrize("secret", SECRETS)
def test_empty_secret_is_rejected_with_its_name(secret):
    result = run_compose_config(secrets=SECRETS | {secret: ""})
    assert result.returncode != 0
    assert secret in result.stderr


def test_images_have_pinned_tags_and_project_images_match_the_package_version():
    images = [service["image"] for service in render_services().values()]
    images += [base for stage in BUILD_STAGES.values() if (base := stage.split()[0]) not in BUILD_STAGES]
    assert [image for image in images if not re.search(r":v?\d+\.\d+\.\d+(-[a-z-]+)?$", image)] == []
    project_image_tags = {image.partition(":")[2] for image in images if image.startswith("emowatch")}
    assert project_image_tags == {PYPROJECT["project"]["version"]}


def test_built_images_run_as_a_non_root_user():
    builds = [
        service["build"]
        for service in [*render_services().values(), *render_services("compose.gpu.yaml").values()]
        if "build" in service
    ]
    assert {build["target"] for build in builds} == {"emowatch", "triton", "triton-gpu"}
    for build in builds:
        assert Path(build["context"], build["dockerfile"]) == DEPLOY_DIRECTORY / "Dockerfile"
        assert re.findall(r"^USER (.*)", BUILD_STAGES[build["target"]], re.MULTILINE)[-1] == "10001:10001"


def test_build_context_includes_the_copied_files_and_wheel_sources():
    included_paths = re.findall(r"^!(.*)", (REPOSITORY_ROOT / ".dockerignore").read_text(), re.MULTILINE)
    required_paths = re.findall(r"^COPY (\S*[a-z]) \S+$", DOCKERFILE, re.MULTILINE)
    required_paths += ["pyproject.toml", PYPROJECT["project"]["readme"]]
    required_paths += PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    assert [path for path in required_paths if not any(map(Path(path).is_relative_to, included_paths))] == []


def test_gpu_override_gives_triton_a_gpu_device_image_and_config():
    triton = render_services("compose.gpu.yaml")["triton"]
    assert triton["build"]["target"] == "triton-gpu"
    assert triton["image"] != render_services()["triton"]["image"]
    assert triton["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert triton["command"] == [*render_services()["triton"]["command"], "--model-config-name=gpu"]


def test_bind_mounts_exist_and_read_only_services_have_a_tmpfs():
    for name, service in render_services().items():
        assert not service.get("read_only") or "/tmp" in service["tmpfs"], name
        for volume in service["volumes"]:
            assert volume["type"] == "volume" or (volume["read_only"] and Path(volume["source"]).exists())


def test_kafka_and_redis_store_their_data_in_volumes():
    assert get_mount_source("kafka", render_services()["kafka"]["environment"]["KAFKA_LOG_DIRS"]) == Path(
        "kafka"
    )
    assert get_mount_source("redis", "/data") == Path("redis")


def test_worker_and_dashboard_use_the_stack_kafka_redis_and_triton():
    advertised_addresses = re.findall(
        r"://([^,]+)", render_services()["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    )
    [published] = render_services()["kafka"]["ports"]
    for name in ("worker", "dashboard"):
        environment = render_services()[name]["environment"]
        assert advertised_addresses == [environment["EMOWATCH_KAFKA"], f"127.0.0.1:{published['published']}"]
        assert environment["EMOWATCH_KAFKA"].startswith("kafka:")
        assert environment["EMOWATCH_REDIS"].endswith("@redis:6379/0")
        assert environment["EMOWATCH_TRITON"] == "triton:8001"


def test_prometheus_scrapes_workers_and_triton_and_sends_alerts_to_alertmanager():
    config_path = get_config_path("prometheus")
    promtool = find_program("promtool", "apt-get install prometheus")
    subprocess.run([promtool, "check", "config", config_path], check=True)
    config = yaml.load(config_path)
    jobs = {job["job_name"]: job for job in config["scrape_configs"]}
    # The dashboard is not scraped, because its metrics would prevent EmowatchDown from firing.
    assert set(jobs) == {"emowatch", "triton"}
    [discovery_config] = jobs["emowatch"]["dns_sd_configs"]
    [worker] = discovery_config["names"]
    assert render_services()[worker]["command"][0] == "worker"
    assert f":{discovery_config['port']}/" in render_services()[worker]["healthcheck"]["test"][-1]
    assert jobs["triton"]["static_configs"] == [{"targets": ["triton:8002"]}]
    assert config["alerting"]["alertmanagers"] == [{"static_configs": [{"targets": ["alertmanager:9093"]}]}]
    assert {"triton", "alertmanager"} <= set(render_services())
    assert config["rule_files"] == ["rules.yml"]
    assert get_config_path("alertmanager") == DEPLOY_DIRECTORY / "alertmanager/alertmanager.yml"


def test_grafana_provisions_the_prometheus_data_source_and_the_dashboard():
    [source] = yaml.load(get_mount_source("grafana", "/etc/grafana/provisioning/datasources/prometheus.yml"))[
        "datasources"
    ]
    assert source["url"] == f"http://prometheus:{render_services()['prometheus']['ports'][0]['target']}"
    [provider] = yaml.load(get_mount_source("grafana", "/etc/grafana/provisioning/dashboards/emowatch.yml"))[
        "providers"
    ]
    assert (
        get_mount_source("grafana", f"{provider['options']['path']}/emowatch.json")
        == DEPLOY_DIRECTORY / "grafana/emowatch.json"
    )
