import pytest

from tests.support.broker import find_free_port
from tests.support.deployment import Deployment


@pytest.mark.parametrize("option", ["--fleet", "--layouts"])
def test_run_fails_on_missing_input_path_before_connecting(option, tmp_path):
    deployment = Deployment(f"127.0.0.1:{find_free_port()}", tmp_path, wait_s=1)

    result = deployment.run_command("run", option, tmp_path / "absent", "--port", find_free_port())

    assert result.returncode == 1
    assert str(tmp_path / "absent") in result.stderr
