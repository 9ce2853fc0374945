"""The wheel's contents. `python -m tests.deploy.installs` also installs and runs it."""

import subprocess
import sys
import zipfile

from tests.support.prometheus import DEPLOY_DIRECTORY

PROJECT_ROOT = DEPLOY_DIRECTORY.parent


def test_wheel_contains_exactly_the_package_files(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build_command, cwd=PROJECT_ROOT, check=True, capture_output=True)
    files = (
        path for path in (PROJECT_ROOT / "enginewatch").rglob("*") if path.is_file() and path.suffix != ".pyc"
    )

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        actual_names = {name for name in wheel.namelist() if ".dist-info/" not in name}

    assert actual_names == {path.relative_to(PROJECT_ROOT).as_posix() for path in files}
    for part in ("built_in/CFM56-5B/cruise.npz", "templates/fleet.html", "migrations/versions/", "a320.toml"):
        assert any(part in name for name in actual_names)
