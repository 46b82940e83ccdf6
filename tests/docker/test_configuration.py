"""What can be checked of docker/ with no Docker engine and no Grafana server."""

import json
import re
import runpy
from pathlib import Path

import pytest
import yaml

from tests.tools import run

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
DASHBOARD = DOCKER / "grafana" / "dashboards" / "stream-lms.json"
SERVICES = yaml.safe_load((DOCKER / "compose.yml").read_text())["services"]
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")


def test_promtool_accepts_the_configuration():
    assert "13 rules found" in run(
        "promtool", "check", "config", DOCKER / "prometheus/prometheus.yml"
    )


def test_each_alert_fires_and_is_documented():
    assert "SUCCESS" in run("promtool", "test", "rules", RULE_TESTS)
    alerts = set(re.findall(r"alert: (\w+)", (DOCKER / "prometheus/alerts.yml").read_text()))
    for path in (RULE_TESTS, ROOT / "docs" / "metrics.md"):
        assert set(re.findall(r"StreamLms\w+", path.read_text(encoding="utf-8"))) == alerts


def test_compose_accepts_the_file():
    listed = run("docker-compose", "--file", DOCKER / "compose.yml", "config", "--services")
    assert sorted(listed.split()) == ["consumer", "grafana", "kafka", "producer", "prometheus"]


def test_whatever_listens_is_on_loopback_and_has_a_health_check():
    listening = [service for service in SERVICES.values() if "ports" in service]
    assert len(listening) == 4
    for service in listening:
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        assert service["healthcheck"]["test"]


def test_mounted_folders_exist():
    """Compose would mount an empty folder in the place of a missing one."""
    volumes = [volume for service in SERVICES.values() for volume in service.get("volumes", ())]
    folders = [volume.split(":")[0] for volume in volumes if volume.startswith(".")]
    assert [any((DOCKER / folder).iterdir()) for folder in folders] == [True] * 3


def test_prometheus_scrapes_the_port_that_the_consumer_serves():
    (job,) = yaml.safe_load((DOCKER / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    port = SERVICES["consumer"]["environment"]["STREAM_LMS_METRICS_PORT"]
    assert job["static_configs"] == [{"targets": [f"consumer:{port}"]}]


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_dashboard_is_what_its_script_writes():
    assert DASHBOARD.read_text() == runpy.run_path(DOCKER / "grafana" / "dashboard.py")["render"]()


def test_the_dashboard_type_checks_against_grafanas_schema(tmp_path):
    grafana = SERVICES["grafana"]["image"].split(":")[1]
    packages = (f"@grafana/schema@{grafana}", "typescript@5")
    run("npm", "install", "--prefix", tmp_path, "--ignore-scripts", "--no-audit", *packages)
    board = json.loads(DASHBOARD.read_text())
    source = Path(__file__).with_name("dashboard_types.ts").read_text()
    source += f"const board: Plain<Dashboard> = {json.dumps(board, indent=1)};\n"
    for panel in board["panels"]:
        if panel["type"] != "row":
            custom = panel["fieldConfig"]["defaults"].get("custom", {})
            parts = json.dumps({"options": panel["options"], "custom": custom})
            source += f"const panel{panel['id']}: Plain<Panels['{panel['type']}']> = {parts};\n"
    (tmp_path / "board.ts").write_text(source)
    checks = ("--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "board.ts")
    assert run("node", "node_modules/typescript/bin/tsc", *checks, cwd=tmp_path) == ""
