"""Tests the Prometheus alerting rules and the Alertmanager routes in deploy/."""

import subprocess

import pytest
from ruamel.yaml import YAML

from tests.support.servers import find_program
from tests.support.servers.prometheus import DEPLOY_DIRECTORY

yaml = YAML(typ="safe")
RULE_GROUPS = yaml.load(DEPLOY_DIRECTORY / "prometheus/rules.yml")["groups"]
ALERTING_RULES = {rule["alert"]: rule for group in RULE_GROUPS for rule in group["rules"] if "alert" in rule}


def run_tool(name, package, *arguments):
    command = [find_program(name, f"apt-get install {package}"), *arguments]
    result = subprocess.run(command, cwd=DEPLOY_DIRECTORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def test_rules_pass_their_promtool_tests():
    run_tool("promtool", "prometheus", "test", "rules", "prometheus/rules.test.yml")


@pytest.mark.parametrize("name", ALERTING_RULES)
def test_alert_has_a_severity_summary_description_and_runbook_section(name):
    assert ALERTING_RULES[name]["labels"]["severity"] in ("critical", "warning", "none")
    annotations = ALERTING_RULES[name]["annotations"]
    assert annotations["summary"]
    assert annotations["description"]
    assert annotations["runbook"] == f"docs/runbook.md#{name.lower()}"
    assert f"\n## {name}\n" in (DEPLOY_DIRECTORY.parent / "docs/runbook.md").read_text()


def test_promtool_tests_cover_each_alert_firing_and_inactive():
    tests = yaml.load(DEPLOY_DIRECTORY / "prometheus/rules.test.yml")["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == set(ALERTING_RULES)
    assert {check["alertname"] for check in checks if not check["exp_alerts"]} == set(ALERTING_RULES) - {
        "Watchdog"
    }


@pytest.mark.parametrize(
    ("alert", "expected_receiver"),
    [
        ("EmowatchMoodFalling", "supervisors"),
        ("EmowatchSelfHarm", "supervisors"),
        ("EmowatchSafetyIncident", "supervisors"),
        ("EmowatchAgentAbuse", "supervisors"),
        ("EmowatchLagging", "engineers"),
        ("Watchdog", "heartbeat"),
    ],
)
def test_alertmanager_routes_alert_to_the_expected_receiver(alert, expected_receiver):
    arguments = [
        "config",
        "routes",
        "test",
        "--config.file=alertmanager/alertmanager.yml",
        f"alertname={alert}",
    ]
    assert run_tool("amtool", "prometheus-alertmanager", *arguments) == expected_receiver
