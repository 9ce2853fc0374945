"""Builds the monitor from the settings and the files that they name."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.config_files import open_fleet, open_layouts
from enginewatch.models.bundle import BUILT_IN_DIRECTORY, Bundle, load_bundles
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.registry import ModelRegistry
from enginewatch.processors.schema.events import Shift
from enginewatch.processors.schema.messages import Engine, Frame, FrameEngine, Report

_EMPTY_FRAME = Frame(
    aircraft="0", time=datetime.fromtimestamp(1, UTC), rate_hz=1, engines=[FrameEngine(1, egt_c=[None])]
)


ModelSource = Path | Mapping[str, Bundle] | None  # a directory of bundles, or bundles by engine type


def load_active_bundles(models: ModelSource) -> dict[str, Bundle]:
    """Return the bundles in `models` and the built-in bundles of other types, keyed by engine type."""
    bundles = load_bundles(BUILT_IN_DIRECTORY)
    user_bundles = load_bundles(models) if isinstance(models, Path) else models or {}
    for engine_type, bundle in user_bundles.items():
        # For a bundle trained only on frames, reports and snapshots use the built-in baselines.
        is_flight_only = engine_type in bundles and not bundle.baselines
        bundles[engine_type] = (
            replace(bundles[engine_type], flight=bundle.flight) if is_flight_only else bundle
        )
    return bundles


def create_monitor_factory(settings: Settings, models: ModelSource) -> Callable[[], Monitor]:
    """Load the files in `settings` and `models`, compile the kernels, and return a monitor constructor."""
    registry = ModelRegistry(load_active_bundles(models), settings.monitor)
    _compile_kernels(registry)
    return partial(Monitor, registry, open_fleet(settings.input), open_layouts(settings.input))


def _compile_kernels(registry: ModelRegistry) -> None:
    monitor = Monitor(registry)
    engines = [Engine(1, type=profile.bundle.engine_type) for profile in registry.profiles if profile.bundle]
    time = datetime.fromtimestamp(0, UTC)
    for phase in ("takeoff", "climb", "cruise"):
        monitor.step(
            [
                Report(aircraft=str(index), time=time, phase=phase, engines=[engine])
                for index, engine in enumerate(engines)
            ]
        )
    oil_engine = Engine(1, oil_pressure_psi=40.0)
    monitor.step([Report(aircraft="oil", time=time, phase="cruise", engines=[oil_engine]), _EMPTY_FRAME])
    registry.flight_diagnosers[0].diagnose_in_flight(Shift(1.0, 1.0, 1.0))
    monitor.save(["0"])
    monitor.get_engine_statuses(["0"])


if __name__ == "__main__":  # `make install` runs this module to populate the kernel cache.
    from enginewatch.processors.training.flights import sample_recordings

    create_monitor_factory(Settings(), None)
    sample_recordings([[_EMPTY_FRAME]])
