"""The model registry: each engine type's settings and bundle, packed into the kernels' model records."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

import msgspec
import numpy as np

from enginewatch.models import transient
from enginewatch.models.bundle import UNTYPED, Baseline, Bundle
from enginewatch.models.compiled import Records
from enginewatch.models.engine_types import (
    BUILT_IN_TYPES,
    EngineType,
    Limits,
    resolve_type_settings,
)
from enginewatch.models.physics.power import POWER_SETTINGS
from enginewatch.models.type_names import find_families
from enginewatch.processors.checks.findings import Diagnoser
from enginewatch.processors.checks.limits import pack_limits
from enginewatch.processors.flight.parameters import pack_flight_model
from enginewatch.processors.health.parameters import pack_health_model
from enginewatch.processors.health.takeoff_margins import RatingResolver
from enginewatch.processors.mechanical.parameters import pack_mechanical_settings
from enginewatch.processors.schema.outputs import CRUISE, PHASE_COUNT, PHASES
from enginewatch.processors.schema.settings import MonitorSettings
from enginewatch.processors.trend.parameters import pack_trend_model
from enginewatch.processors.trend.sources import N1_SOURCE, NO_SOURCE

OTHER_TYPES = ""  # the empty name sorts first, so its profile index is 0


@dataclass(frozen=True, slots=True)
class TypeProfile:
    limits: Limits
    bundle: Bundle | None
    flight_model_name: str | None


class ModelRegistry:
    """The packed models, indexed by profile or by model index (profile index × `PHASE_COUNT` + phase)."""

    def __init__(self, bundles: Mapping[str, Bundle], settings: MonitorSettings) -> None:
        """Pack the models for `settings` and `bundles`, which is keyed by engine type name."""
        names = sorted({OTHER_TYPES, *BUILT_IN_TYPES, *settings.types, *bundles})
        self._index_by_name = {name: index for index, name in enumerate(names)}
        self.get_profile_index = lru_cache(maxsize=1024)(self._find_profile_index)
        self._user_names = {*settings.types, *bundles}
        self.settings = settings
        self.profiles: list[TypeProfile] = []
        self.baselines: list[Baseline | None] = []  # indexed by model index
        self.diagnosers: list[Diagnoser] = []  # indexed by model index
        engine_types = [resolve_type_settings(name, settings.types) for name in names]
        configured_types = [resolve_type_settings(name, settings.types, EngineType()) for name in names]
        trend_models, flight_models, generic_diagnosers = [], [], dict[bytes, Diagnoser]()
        for name, engine_type, configured in zip(names, engine_types, configured_types, strict=True):
            families = find_families(name, bundles)
            bundle = bundles[families[-1]] if families else None
            flight = bundle.flight if bundle else None
            flight_name = f"{families[-1]}@{transient.compute_fingerprint(flight):08x}" if flight else None
            self.profiles.append(TypeProfile(engine_type.limits, bundle, flight_name))
            flight_models.append(
                pack_flight_model(
                    engine_type,
                    flight,
                    name == UNTYPED,
                    settings.false_alerts_per_1000,
                    configured.thresholds,
                )
            )
            learned = bundle.components if bundle else {}
            key = msgspec.json.encode([engine_type.signatures, engine_type.components, learned])
            if key not in generic_diagnosers:  # most types have the same hypotheses, which are slow to build
                generic_diagnosers[key] = Diagnoser(engine_type, None, learned)
            for phase_index, phase in enumerate(PHASES):
                self.baselines.append(baseline := bundle.baselines.get(phase) if bundle else None)
                self.diagnosers.append(
                    Diagnoser(engine_type, baseline, learned) if baseline else generic_diagnosers[key]
                )
                trend_models.append(
                    self._pack_trend_model(engine_type, max(_get_source(baseline), N1_SOURCE), phase_index)
                )
        self.baseline_sources = np.array(list(map(_get_source, self.baselines)))
        self._engine_types = engine_types
        self.get_trend_model_index = cache(self._add_trend_model)
        profile_bundles = [profile.bundle for profile in self.profiles]
        self.trend_models = _concatenate_records(trend_models)  # indexed by model index
        self.flight_models = _concatenate_records(flight_models)
        self.flight_diagnosers = self.diagnosers[CRUISE::PHASE_COUNT]
        self.health_models = _concatenate_records(
            list(map(pack_health_model, engine_types, profile_bundles, strict=True))
        )
        self.limits = _concatenate_records([pack_limits(profile.limits) for profile in self.profiles])
        self.mechanical_settings = np.stack(
            [pack_mechanical_settings(each, settings.false_alerts_per_1000) for each in configured_types]
        )
        self.rating_resolver = RatingResolver(engine_types, profile_bundles)
        bundle_names = [bundle.name if bundle and bundle.baselines else None for bundle in profile_bundles]
        self.model_names = np.repeat(np.array(bundle_names, object), PHASE_COUNT)  # indexed by model index

    def _pack_trend_model(self, engine_type: EngineType, source: int, phase: int) -> Records:
        """Return the trend model for `source`, `phase` and the last items of `baselines` and `diagnosers`."""
        return pack_trend_model(
            engine_type,
            self.baselines[-1],
            source,
            phase,
            self.diagnosers[-1].models,
            self.settings.false_alerts_per_1000,
        )

    def _add_trend_model(self, model_index: int, source: int) -> int:
        """Return `model_index` if its trend model has `source`, or else the index of a new one that has."""
        if self.trend_models["source"][model_index] == source:
            return model_index
        engine_type = self._engine_types[model_index // PHASE_COUNT]
        self.baselines.append(None)
        self.diagnosers.append(Diagnoser(engine_type, None, {}, POWER_SETTINGS[source]))
        self.trend_models = _concatenate_records(
            [self.trend_models, self._pack_trend_model(engine_type, source, model_index % PHASE_COUNT)]
        )
        return len(self.baselines) - 1

    def _find_profile_index(self, type_name: str | None) -> int:
        if not (type_name and type_name.strip()):
            return self._index_by_name.get(UNTYPED, 0)
        families = find_families(type_name, self._index_by_name.keys() - {UNTYPED})
        # "V2527" and "V2500-A5" both match a V2527-A5, and neither includes the other. The user's names win.
        name = max(
            reversed(families), key=lambda n: len(find_families(n, self._user_names)), default=OTHER_TYPES
        )
        return self._index_by_name[name]

    def get_profile(self, type_name: str | None) -> TypeProfile:
        """Return the profile of the most specific known family of the engine type `type_name`."""
        return self.profiles[self.get_profile_index(type_name)]

    def get_oil_limit_qt_h(self, type_name: str | None) -> float:
        """Return the oil consumption limit of the engine type `type_name`, or NaN if it has none."""
        return self.get_profile(type_name).limits.oil_consumption_qt_h or np.nan


def _get_source(baseline: Baseline | None) -> int:
    return POWER_SETTINGS.index(baseline.power_setting) if baseline else NO_SOURCE


def _concatenate_records(arrays: list[Records]) -> Records:
    return np.concatenate(arrays, dtype=arrays[0].dtype)
