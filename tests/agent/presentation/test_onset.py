"""The estimated onset of a change."""

import numpy as np
import pytest

from enginewatch.agent.presentation.onset import estimate_onset_s, find_first_excursion_s
from enginewatch.agent.presentation.readings import Readings
from enginewatch.agent.presentation.trends import EngineHistory, compute_cycle_axis

INDEXES = np.arange(120.0)
ONSET_INDEX = 80


def make_readings(values, name="egt_deviation_c"):
    return Readings(INDEXES[: len(values)], {name: np.array(values, float)})


@pytest.mark.parametrize(("rise_count", "max_error"), [(1, 0), (20, 4)])
@pytest.mark.parametrize("change", [8.0, None])
def test_onset_is_found_despite_wear_spike_and_common_noise(rise_count, max_error, change):
    errors = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        sister, own = random.normal(0, 2, 120) + 0.03 * INDEXES + random.normal(0, 0.5, (2, 120))
        own += 8 * np.clip((INDEXES - ONSET_INDEX + 1) / rise_count, 0, 1)
        own[40] += 120
        alert_s = ONSET_INDEX + rise_count + 3
        onset_s = estimate_onset_s(
            make_readings(own), [make_readings(sister)], {"egt_deviation_c": change}, alert_s
        )
        errors.append(abs(onset_s - ONSET_INDEX))

    assert np.median(errors) <= max_error


def test_onset_is_unknown_without_reference_or_change():
    assert estimate_onset_s(make_readings([0, 9, 9]), [], {"egt_deviation_c": 9.0}, 2) is None
    assert estimate_onset_s(make_readings([0] * 50), [], {"egt_deviation_c": 9.0}, 40) is None
    assert estimate_onset_s(make_readings([0] * 50), [], {"vibration_deviation": None}, 40) is None


def test_intermittent_onset_is_first_excursion():
    values = [-30 if index in (21, 25, 29) else index % 3 for index in range(40)]

    assert find_first_excursion_s(make_readings(values), "egt_deviation_c", 29) == 21


def test_cycle_axis_ignores_mistyped_counts():
    cycles = make_readings([100, 101, 99_999, 103, np.nan, 105, 0, 107, 108, 108], "cycles")

    times_s, values = compute_cycle_axis(EngineHistory(cycles))

    assert np.abs(values - 100 - times_s).max() <= 2
    assert (np.diff(values) > 0).all()
