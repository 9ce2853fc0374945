"""A real Prometheus on loopback, and the programs that validate deployment files."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from tests.support.broker import find_free_port, wait_until
from tests.support.servers import get_json

DEPLOY_DIRECTORY = Path(__file__).resolve().parents[2] / "deploy"


def require_program(name, package):
    """Return the path of the program `name`, or skip the test and name the Debian `package`."""
    return shutil.which(name) or pytest.skip(f"needs {name}: apt-get install {package}")


def run_promtool(*arguments, stdin=None):
    """Run promtool with `arguments` and `stdin`, and assert that it succeeds."""
    command = [require_program("promtool", "prometheus"), *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def load_alerting_rules():
    """Return the rules in deploy/prometheus/rules.yml."""
    (group,) = yaml.safe_load((DEPLOY_DIRECTORY / "prometheus/rules.yml").read_text())["groups"]
    return group["rules"]


@contextmanager
def run_prometheus(directory, port):
    """Yield a function that queries a Prometheus with its data in `directory`.

    It uses the configuration in deploy/, but scrapes the loopback `port` every second.
    """
    config = yaml.safe_load((DEPLOY_DIRECTORY / "prometheus/prometheus.yml").read_text())
    del config["alerting"]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY_DIRECTORY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{port}"]}]
    (directory / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{find_free_port()}"
    command = [
        require_program("prometheus", "prometheus"),
        f"--config.file={directory / 'prometheus.yml'}",
        f"--storage.tsdb.path={directory / 'prometheus'}",
        f"--web.listen-address={address}",
    ]

    def query_api(path, **parameters):
        response = get_json(f"http://{address}/api/v1/{path}?{urlencode(parameters)}")
        return response and response["data"]

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: query_api("query", query="1"), "Prometheus to start")
            yield query_api
        finally:
            process.kill()
