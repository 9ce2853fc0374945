"""Validation of the Dockerfile, Compose and Kubernetes files without a container engine."""

import os
import re
import shutil
import stat
import subprocess

import kubernetes_validate
import pytest
import yaml

from enginewatch.agent.config.settings import load_settings
from tests.support.prometheus import DEPLOY_DIRECTORY, require_program

IMAGE_VARIABLES = dict(re.findall(r"(ENGINEWATCH_\w+)=(\S+)", (DEPLOY_DIRECTORY / "Dockerfile").read_text()))
MANIFESTS = {
    (manifest["kind"], manifest["metadata"]["name"]): manifest
    for path in sorted(DEPLOY_DIRECTORY.glob("kubernetes/*.yaml"))
    for manifest in yaml.safe_load_all(path.read_text())
}


@pytest.fixture
def compose_directory(tmp_path):
    """A copy of the Compose directory with no generated files."""
    ignored_files = shutil.ignore_patterns("kafka", ".env", "secrets")
    return shutil.copytree(DEPLOY_DIRECTORY, tmp_path / "deploy", ignore=ignored_files) / "compose"


def run_compose_config(compose_directory):
    command = [require_program("docker-compose", "docker-compose"), "--profile", "simulated", "config"]
    environment = {"PATH": os.environ["PATH"], "HOME": str(compose_directory)}
    return subprocess.run(
        command, cwd=compose_directory, env=environment, capture_output=True, text=True, check=False
    )


def make_secrets(compose_directory):
    subprocess.run([compose_directory / "make-secrets.sh"], check=True, capture_output=True)
    return (compose_directory / ".env").read_text() + (
        compose_directory / "secrets/console_token"
    ).read_text()


def load_container_settings(config, variables, monkeypatch):
    for name, value in (IMAGE_VARIABLES | variables).items():
        monkeypatch.setenv(name, value)
    return load_settings(config)


def test_compose_requires_generated_passwords(compose_directory):
    result = run_compose_config(compose_directory)

    assert result.returncode != 0
    assert "run make-secrets.sh first" in result.stderr


def test_make_secrets_is_idempotent_and_writes_distinct_private_secrets(compose_directory):
    initial_secrets = make_secrets(compose_directory)

    assert len(set(re.findall(r"[0-9a-f]{48}", initial_secrets))) == 3
    assert [stat.S_IMODE((compose_directory / name).stat().st_mode) for name in (".env", "secrets")] == [
        0o600,
        0o700,
    ]
    assert make_secrets(compose_directory) == initial_secrets


def test_compose_is_valid_and_publishes_ports_only_on_loopback(compose_directory, monkeypatch):
    make_secrets(compose_directory)

    result = run_compose_config(compose_directory)

    assert result.returncode == 0, result.stderr
    services = yaml.safe_load((compose_directory / "compose.yaml").read_text())["services"]
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        mounted_paths = [
            volume.split(":")[0] for volume in service.get("volumes", ()) if volume.startswith(".")
        ]
        assert all((compose_directory / source).exists() for source in mounted_paths)
    settings = load_container_settings(
        compose_directory / "enginewatch.toml", services["worker"]["environment"], monkeypatch
    )
    assert f"//{settings.kafka.brokers}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_compose_examples_mount_configured_paths(compose_directory, monkeypatch):
    worker = yaml.safe_load((compose_directory / "compose.yaml").read_text().replace("#: ", ""))["services"][
        "worker"
    ]

    settings = load_container_settings(
        compose_directory / "enginewatch.toml", worker["environment"], monkeypatch
    )

    mounted_paths = {volume.split(":")[1] for volume in worker["volumes"]}
    assert {settings.input.fleet, worker["environment"]["ENGINEWATCH_MODELS"]} <= mounted_paths


@pytest.mark.parametrize(
    ("labels", "receiver"),
    [
        (["alert_id=1a", "severity=warning"], "maintenance-control"),
        (["alert_id=1a", "severity=critical"], "maintenance-control"),
        (["job=enginewatch"], "operations"),
    ],
)
def test_alertmanager_routes_engine_and_service_alerts_separately(labels, receiver):
    config = f"--config.file={DEPLOY_DIRECTORY / 'compose/alertmanager.yml'}"
    command = [
        require_program("amtool", "prometheus-alertmanager"),
        "config",
        "routes",
        "test",
        config,
        *labels,
    ]

    assert subprocess.check_output(command, text=True).strip() == receiver


@pytest.mark.parametrize("name", MANIFESTS, ids="/".join)
def test_manifest_matches_kubernetes_schema(name):
    assert kubernetes_validate.validate(MANIFESTS[name], "1.33", strict=True) == "1.33"


def test_schema_validation_rejects_unknown_field():
    service = MANIFESTS["Service", "enginewatch"]

    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(service | {"spec": {"selektor": {}}}, "1.33", strict=True)


def test_pod_settings_are_consistent_with_manifests(tmp_path, monkeypatch):
    config = tmp_path / "enginewatch.toml"
    config.write_text(MANIFESTS["ConfigMap", "enginewatch"]["data"][config.name])
    pod = MANIFESTS["Deployment", "enginewatch"]["spec"]["template"]["spec"]
    (worker,) = pod["containers"]
    variables = {
        variable["name"]: variable.get("value", "postgresql://db/name") for variable in worker["env"]
    }

    settings = load_container_settings(config, variables, monkeypatch)

    assert settings.desk.database, "with SQLite, each replica would have its own acknowledgements"
    assert (settings.worker.host, settings.worker.port) == ("0.0.0.0", worker["ports"][0]["containerPort"])
    assert (
        settings.kafka.partitions
        == MANIFESTS["HorizontalPodAutoscaler", "enginewatch"]["spec"]["maxReplicas"]
    )
    assert pod["enableServiceLinks"] is False
