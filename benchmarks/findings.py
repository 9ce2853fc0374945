"""The right-component rate before and after `train` reads ten findings of a component with a new signature.

python -m benchmarks.findings [SEED]

Each trial draws a signature at random, by scaling each channel of the default and adding an offset. Its
history has ten right findings and one miscoded one. A second fleet, with other faults, is then replayed.
"""

import sys

import numpy as np
from msgspec import structs

import enginewatch
from enginewatch.models.physics.gas_path import MIN_CHANNELS, TYPICAL_SHIFT_PCT
from enginewatch.models.simulator.gas_path_faults import (
    FAULT_COMPONENTS,
    UNITS_PER_PCT,
    sample_fault,
)
from tests.support.finding_fleets import make_finding, score_faults, simulate_faults
from tests.support.monitoring import TYPE

COMPONENTS = ("hpt", "hpc", "lpt", "fan", "bleed")
FINDING_COUNT, HEALTHY_AIRCRAFT_COUNT = 10, 9
TEST_FAULT_COUNT, OTHER_FAULT_COUNT = 80, 160
SCALE_RANGE, OFFSET_SD = (0.3, 1.7), 0.6  # the offset is a fraction of `TYPICAL_SHIFT_PCT`


def draw_signature(component: str, channel_count: int, rng: np.random.Generator) -> list[float]:
    """Return a random signature of typical size for `component`, in `channel_count` channels."""
    typical = TYPICAL_SHIFT_PCT[:channel_count] * UNITS_PER_PCT[:channel_count]
    signature = sample_fault(component, rng)[:channel_count] * rng.uniform(*SCALE_RANGE, channel_count)
    signature += typical * rng.normal(0, OFFSET_SD, channel_count)
    return (signature / np.abs(signature / typical).max()).round(2).tolist()


def run_trial(component: str, channel_count: int, seed: int) -> None:
    """Print the rates for `component` with `channel_count` channels, and a signature drawn with `seed`."""
    signatures = {component: draw_signature(component, channel_count, np.random.default_rng(seed))}
    others = [name for name in FAULT_COMPONENTS if name not in (component, "air_data")]
    if channel_count == MIN_CHANNELS:
        others = [name for name in others if name not in ("t25_sensor", "t3_sensor", "ps3_sensor")]
    history, confirmed = simulate_faults(
        [component] * FINDING_COUNT + ["fuel_flow_sensor"] + [None] * HEALTHY_AIRCRAFT_COUNT,
        signatures, channel_count, seed, min_size=0.5,
    )  # fmt: skip
    findings = [make_finding(fault, component=component) for fault in confirmed]
    bundle = enginewatch.train_bundles([*history, *findings], baseline="physical")[TYPE]
    components = [component] * TEST_FAULT_COUNT + np.resize(others, OTHER_FAULT_COUNT).tolist()
    reports, faults = simulate_faults(components, signatures, channel_count, seed + 1)
    print(f"{component}, signature {signatures[component]}")
    for label, models in (("before", structs.replace(bundle, components={})), ("after", bundle)):
        scorecard = score_faults(enginewatch.Monitor(models).process(reports).alerts, faults, reports)
        own = scorecard.compute_metrics(component)
        scorecard.outcomes = [outcome for outcome in scorecard.outcomes if outcome.fault.event != component]
        other = scorecard.compute_metrics()
        print(
            f"  {label:<6} right {own.right_component_pct:5.1f}%, missed {own.missed_pct:4.1f}%; "
            f"other components right {other.right_component_pct:5.1f}%, missed {other.missed_pct:4.1f}%; "
            f"false per 1,000 {scorecard.false_per_1000:.2f}",
            flush=True,
        )


def main() -> None:
    """Run a trial for each of `COMPONENTS`, with six channels and with three."""
    seed = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for channel_count in (6, MIN_CHANNELS):
        for index, component in enumerate(COMPONENTS):
            run_trial(component, channel_count, seed + 100 * channel_count + 2 * index)


if __name__ == "__main__":
    main()
