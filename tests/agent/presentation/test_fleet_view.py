"""The outliers of each engine type."""

import numpy as np

from enginewatch.agent.presentation.fleet_view import FIGURE_FIELDS, EngineFigures, build_type_views


def make_engine(name, engine_type="CFM56-5B4", baseline="model", **figures):
    return EngineFigures(name, None, engine_type, baseline, [figures.get(each) for each in FIGURE_FIELDS])


def make_ageing_fleet():
    """Return 200 engines that lose 5 °C of margin in 1,000 cycles."""
    noise = np.random.default_rng(0).uniform(-3, 3, 200)
    return [
        make_engine(
            f"E{n}", cycles=100 * n, egt_margin_c=110 - n / 2 + noise[n], vibration_trend=noise[n] / 50
        )
        for n in range(200)
    ]


def test_outlier_is_judged_at_its_age_and_only_low_margin_counts():
    engines = [
        make_engine("young and hot", cycles=1000, egt_margin_c=70),
        make_engine("old and cool", cycles=19_000, egt_margin_c=70),
        make_engine("vibrating", "cfm56-5b3/P", vibration_trend=1.5),
    ]

    (view,) = build_type_views([*make_ageing_fleet(), *engines])

    assert [(each.engine.name, each.findings[0].partition(" (")[0]) for each in view.outliers] == [
        ("young and hot", "EGT margin 70 °C"),
        ("vibrating", "Fan vibration trend +1.50 units"),
    ]
    assert (view.name, view.scatters[0].engine_count) == ("CFM56-5B", 202)


def test_types_and_baselines_are_compared_separately():
    engines = [make_engine(f"E{n}", egt_trend_c=n / 2) for n in range(10)]
    engines += [
        make_engine("deltas", baseline="oem", egt_trend_c=60),
        make_engine("other", None, egt_trend_c=60),
    ]

    views = build_type_views(engines)

    assert [(view.name, view.is_compared, view.outliers) for view in views] == [
        ("CFM56-5B", True, []),
        ("Type not given", False, []),
    ]
