import json
import subprocess
import sys
from datetime import UTC, datetime

PROGRAM = """
import logging, warnings
from enginewatch.agent.runtime.logs import configure_logging
configure_logging("json")
log = logging.getLogger("enginewatch.test")
log.info("two %s", '"quoted"\\nlines', extra={"stage": "intake"})
warnings.warn("from a library")
try:
    1 / 0
except ZeroDivisionError:
    log.exception("failed")
"""


def test_json_log_writes_each_record_on_one_line():
    output = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True).stderr

    info, warning, failure = map(json.loads, output.splitlines())

    assert datetime.fromisoformat(info.pop("time")).tzinfo == UTC
    assert info.pop("pid") > 0
    assert info == {
        "level": "INFO",
        "logger": "enginewatch.test",
        "message": 'two "quoted"\nlines',
        "stage": "intake",
    }
    assert "from a library" in warning["message"]
    assert "ZeroDivisionError" in failure["exc_info"]
