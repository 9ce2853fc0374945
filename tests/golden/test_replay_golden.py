"""Pins the output of `replay`. After an intended change, run this module to rewrite the expected files."""

import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.commands import run_command

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "fixtures/golden"
MODELS_DIRECTORY = GOLDEN_DIRECTORY.parent / "released/models"
CASES = ("reports", "acars", "frames")
UNPINNED_ALERT_FIELDS = ("summary", "advice")


def run_replay(case, output_directory):
    """Return the scores of `case` as bytes, and its alerts without text and with ids numbered in order."""
    input_path = GOLDEN_DIRECTORY / f"{case}.input.jsonl.gz"
    process = run_command("replay", input_path, "--models", MODELS_DIRECTORY, "--out", output_directory)
    assert process.returncode == 0, process.stderr
    alerts, id_numbers = [], {}
    for line in (output_directory / "alerts.jsonl").read_bytes().splitlines():
        alert = {name: value for name, value in json.loads(line).items() if name not in UNPINNED_ALERT_FIELDS}
        alerts.append(json.dumps(alert | {"id": id_numbers.setdefault(alert["id"], len(id_numbers))}) + "\n")
    return (output_directory / "scores.jsonl").read_bytes(), "".join(alerts)


@pytest.mark.parametrize("case", CASES)
def test_replay_output_matches_golden_files(case, tmp_path):
    scores, alerts = run_replay(case, tmp_path)

    assert alerts == (GOLDEN_DIRECTORY / f"{case}.alerts.jsonl").read_text()
    expected_scores = gzip.decompress((GOLDEN_DIRECTORY / f"{case}.scores.jsonl.gz").read_bytes())
    for actual, expected in zip(scores.splitlines(), expected_scores.splitlines(), strict=True):
        assert actual == expected


if __name__ == "__main__":
    for name in CASES:
        with TemporaryDirectory() as directory:
            score_bytes, alert_text = run_replay(name, Path(directory))
        (GOLDEN_DIRECTORY / f"{name}.scores.jsonl.gz").write_bytes(gzip.compress(score_bytes, mtime=0))
        (GOLDEN_DIRECTORY / f"{name}.alerts.jsonl").write_text(alert_text)
