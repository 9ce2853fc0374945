import re

from enginewatch.agent.worker.metrics import Metrics
from enginewatch.models.kernel_cache import PACKAGE_DIRECTORY

# Matches the literal code in each way that the source builds a reject.
REJECT_CODE = re.compile(
    r'(?:(?:InvalidMessageError|_build_failure)\(|ValidationFailure\(\s*\w+,|\b[A-Z_]+_CODE =)\s*"([a-z_]+)"'
)


def test_every_reject_code_starts_at_zero():
    sources = (path.read_text() for path in PACKAGE_DIRECTORY.rglob("*.py"))
    codes = {code for source in sources for code in REJECT_CODE.findall(source)}
    registry = Metrics({}, {}).registry

    values = {code: registry.get_sample_value("enginewatch_rejects_total", {"code": code}) for code in codes}

    assert {"not_json", "garbled", "too_many_aircraft", "gap"} <= codes
    assert values == dict.fromkeys(codes, 0), "add the code to REJECT_CODES"
