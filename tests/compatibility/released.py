"""The files that release 0.1.0 wrote, and assertions on the output that continues from them."""

import json
from pathlib import Path

import pytest

RELEASED_DIRECTORY = Path(__file__).parents[1] / "fixtures/released"
MODELS_DIRECTORY = RELEASED_DIRECTORY / "models"
# Without the saved state, trends and margins differ by about 5 °C, and expected EGT by up to 30 °C.
TOLERANCE_BY_FIELD = {"egt_c": 0.001, "egt_baseline_c": 0.5, "health_probabilities": 0.05}
DEFAULT_TOLERANCE_C = 1.0


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_saved_states():
    return {path.stem: path.read_bytes() for path in sorted((RELEASED_DIRECTORY / "state").iterdir())}


def assert_scores_match_release(scores):
    score_by_key = {(score["aircraft"], score["position"], score["time"]): score for score in scores}
    for expected in read_json_lines(RELEASED_DIRECTORY / "expected_scores.jsonl"):
        key = expected.pop("aircraft"), expected.pop("position"), expected.pop("time")
        for field, expected_value in expected.items():
            actual_value = score_by_key[key][field]
            if isinstance(expected_value, list):
                actual_value = actual_value[: len(expected_value)]
            tolerance = TOLERANCE_BY_FIELD.get(field, DEFAULT_TOLERANCE_C)
            assert actual_value == pytest.approx(expected_value, abs=tolerance), (key, field)


def assert_open_alerts_resolve_under_same_ids(alerts):
    for opened in read_json_lines(RELEASED_DIRECTORY / "open_alerts.jsonl"):
        fields = ("aircraft", "position", "kind")
        updates = [alert for alert in alerts if all(alert[field] == opened[field] for field in fields)]
        assert {update["id"] for update in updates} == {opened["id"]}, opened
        assert updates[-1]["state"] == "resolved", opened
