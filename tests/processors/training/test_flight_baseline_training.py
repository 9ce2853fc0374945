"""Flight baselines trained on recorded flights."""

import numpy as np
import pytest

from tests.support.flights import RECORDED_FILE_NAMES, read_recorded_flight, split_frame, train_flight_bundles
from tests.support.monitoring import create_monitor, filter_warning_alerts


def concatenate_score_samples(scores, name):
    return np.array([value for score in scores for value in getattr(score, name)], float)


@pytest.mark.parametrize("names", [RECORDED_FILE_NAMES[1:], RECORDED_FILE_NAMES[:0:-1]])
def test_flight_baseline_generalizes_to_another_flight(shared, names):
    training_flight, held_out_flight = (read_recorded_flight(shared / "flights" / name) for name in names)

    result = create_monitor(train_flight_bundles([training_flight])).step(split_frame(held_out_flight, 300))

    assert filter_warning_alerts(result.alerts) == []
    deviations_c = concatenate_score_samples(result.scores, "egt_deviation_c")
    assert np.isfinite(deviations_c).mean() > 0.9
    assert np.nanmedian(abs(deviations_c)) < 15


def test_untyped_flight_baseline_is_not_applied_to_dissimilar_engine(shared):
    airliner, jet = (read_recorded_flight(shared / "flights" / name) for name in RECORDED_FILE_NAMES[:2])

    result = create_monitor(train_flight_bundles([jet])).step(split_frame(airliner, 300))

    assert filter_warning_alerts(result.alerts) == []
    assert np.isfinite(concatenate_score_samples(result.scores, "egt_baseline_c")).mean() < 0.05
