"""Installs the last commit from a wheel and from a git URL, and runs each from a read-only directory.

    python -m tests.deploy.installs [PYTHON]

It takes minutes and needs a package index, so `make test` excludes it. Root ignores file permissions,
so under root the commands run as nobody, who must be able to run PYTHON.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.broker import wait_until
from tests.support.deployment import open_temporary_deployment
from tests.support.prometheus import DEPLOY_DIRECTORY
from tests.support.traffic import make_fleet_lines

PROJECT_ROOT = DEPLOY_DIRECTORY.parent
DROP_PRIVILEGES_COMMAND = (
    ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups") if os.geteuid() == 0 else ()
)


def run_checked(*command):
    """Run `command`, discard its standard output, and raise if it fails."""
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def check_installation(source, venv, home):
    """Install `source` into `venv`, make that read-only, and run `demo` and `run` in `home`."""
    run_checked("chmod", "-R", "u+w", venv)
    run_checked(venv / "bin/pip", "uninstall", "--quiet", "--yes", "enginewatch")
    run_checked(
        venv / "bin/pip", "install", "--quiet", "--constraint", PROJECT_ROOT / "constraints.txt", source
    )
    run_checked("chmod", "-R", "a=rX", venv)
    home.mkdir(exist_ok=True)
    for output_name in ("out", ".local"):  # keep the kernel cache, to avoid recompiling
        shutil.rmtree(home / output_name, ignore_errors=True)
    if DROP_PRIVILEGES_COMMAND:
        shutil.chown(home, "nobody")
    unprivileged_prefix = (
        *DROP_PRIVILEGES_COMMAND,
        "env",
        f"--chdir={home}",
        "-uXDG_CACHE_HOME",
        "-uXDG_DATA_HOME",
        f"HOME={home}",
    )
    assert subprocess.run([*unprivileged_prefix, "test", "-w", venv / "lib"], check=False).returncode == 1
    enginewatch = (*unprivileged_prefix, venv / "bin/enginewatch")

    run_checked(*enginewatch, "demo")
    assert "<html" in (home / "out/demo/report.html").read_text()

    with open_temporary_deployment() as deployment:
        worker = deployment.start_worker(program=enginewatch, desk_enabled="true").wait_until_healthy()
        deployment.send_records("input", [(0, None, line) for line in make_fleet_lines(3, range(10))])
        deployment.wait_until_drained()
        assert len(deployment.read_values("scores")) == 60
        wait_until(lambda: "T-0002" in worker.get("/")[1], "the console to show the fleet")
        assert worker.stop() == 0
    print(f"{source}: demo and run work from a read-only directory", flush=True)


def main():
    os.environ.pop("PYTHONPATH", None)  # otherwise the checkout could supply files missing from the wheel
    with tempfile.TemporaryDirectory() as directory_name:
        directory, git_url = Path(directory_name), f"git+{PROJECT_ROOT.as_uri()}"
        directory.chmod(0o755)
        venv = directory / "venv"
        run_checked((sys.argv[1:] or [sys.executable])[0], "-m", "venv", venv)
        run_checked(venv / "bin/pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", directory, git_url)
        check_installation(next(directory.glob("*.whl")), venv, directory / "home")
        check_installation(git_url, venv, directory / "home")


if __name__ == "__main__":
    main()
