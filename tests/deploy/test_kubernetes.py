"""Tests the Kubernetes manifests in deploy/kubernetes/."""

import pytest

from emowatch.kafka.config import Topics
from emowatch.settings import Settings
from tests.deploy.rendering import (
    get_kubernetes_container,
    get_named_ports,
    get_pod_template,
    render_manifests,
    render_services,
)

DEPLOYMENT_NAMES = ("worker", "dashboard", "triton")


def select_deployments(labels):
    return {
        name
        for name in DEPLOYMENT_NAMES
        if labels.items() <= get_pod_template(name)["metadata"]["labels"].items()
    }


@pytest.mark.parametrize("overlay", ["base", "gpu"])
@pytest.mark.parametrize("name", DEPLOYMENT_NAMES)
def test_pod_runs_as_non_root_with_a_read_only_filesystem_and_a_writable_tmp(overlay, name):
    spec = get_pod_template(name, overlay)["spec"]
    [container] = spec["containers"]
    assert spec["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    [tmp_volume_name] = [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/tmp"]
    assert {"name": tmp_volume_name, "emptyDir": {}} in spec["volumes"]


@pytest.mark.parametrize(("overlay", "overrides"), [("base", ()), ("gpu", ("compose.gpu.yaml",))])
def test_pods_use_the_images_that_compose_builds(overlay, overrides):
    for name in DEPLOYMENT_NAMES:
        image = get_pod_template(name, overlay)["spec"]["containers"][0]["image"]
        assert image.rpartition("/")[2] == render_services(*overrides)[name]["image"]


@pytest.mark.parametrize(("overlay", "expected"), [("base", {}), ("gpu", {"triton": 1})])
def test_only_triton_in_the_gpu_overlay_requests_a_gpu(overlay, expected):
    limits = {
        name: get_pod_template(name, overlay)["spec"]["containers"][0]["resources"]["limits"]
        for name in DEPLOYMENT_NAMES
    }
    assert {
        name: pod_limits["nvidia.com/gpu"]
        for name, pod_limits in limits.items()
        if "nvidia.com/gpu" in pod_limits
    } == expected


def test_gpu_overlay_selects_the_gpu_model_config():
    base, gpu = (
        get_pod_template("triton", overlay)["spec"]["containers"][0]["args"] for overlay in ("base", "gpu")
    )
    assert gpu == [*base, "--model-config-name=gpu"]


def test_services_select_their_own_pods_and_have_type_cluster_ip():
    assert set(render_manifests()["Service"]) == {"dashboard", "triton"}
    for name, service in render_manifests()["Service"].items():
        assert select_deployments(service["spec"]["selector"]) == {name}
        assert service["spec"].get("type", "ClusterIP") == "ClusterIP"
        [port] = service["spec"]["ports"]
        assert get_named_ports(name)[port["targetPort"]] == port["port"]


def test_network_policy_allows_grpc_from_workers_and_the_dashboard_to_triton():
    policy = render_manifests()["NetworkPolicy"]["triton"]["spec"]
    assert select_deployments(policy["podSelector"]["matchLabels"]) == {"triton"}
    grpc_port = get_named_ports("triton")["grpc"]
    [rule] = [rule for rule in policy["ingress"] if {"port": grpc_port} in rule["ports"]]
    assert select_deployments(rule["from"][0]["podSelector"]["matchLabels"]) >= {"worker", "dashboard"}
    assert get_kubernetes_container("worker").environment["EMOWATCH_TRITON"] == f"triton:{grpc_port}"


def test_scrape_annotations_cover_workers_and_triton_but_not_the_dashboard():
    ports = {
        name: get_pod_template(name)["metadata"].get("annotations", {}).get("prometheus.io/port")
        for name in DEPLOYMENT_NAMES
    }
    assert ports == {
        "worker": str(get_named_ports("worker")["http"]),
        "triton": str(get_named_ports("triton")["metrics"]),
        "dashboard": None,
    }


def test_workers_scale_on_consumer_group_lag_between_one_replica_and_the_partition_count():
    environment = get_kubernetes_container("worker").environment
    settings = Settings(
        **{name.removeprefix("EMOWATCH_").lower(): value for name, value in environment.items()}
    )
    scaler_spec = render_manifests()["ScaledObject"]["worker"]["spec"]
    assert scaler_spec["scaleTargetRef"] == {"name": "worker"}
    assert "replicas" not in render_manifests()["Deployment"]["worker"]["spec"]
    assert 1 <= scaler_spec["minReplicaCount"] < scaler_spec["maxReplicaCount"] <= settings.partitions
    [trigger] = scaler_spec["triggers"]
    assert trigger["metadata"]["bootstrapServers"] == settings.kafka
    assert trigger["metadata"]["consumerGroup"] == Topics.from_settings(settings).group


def test_manifests_contain_no_secrets():
    assert "Secret" not in render_manifests()
    [config] = render_manifests()["ConfigMap"].values()
    assert [name for name in config["data"] if name.endswith(("TOKEN", "PASSWORD", "REDIS"))] == []
