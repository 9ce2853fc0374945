"""The `[monitor]` settings."""

from typing import Annotated

from msgspec import Meta, Struct, structs

from enginewatch.models.components import COMPONENT_BY_NAME, MAX_USER_COMPONENTS
from enginewatch.models.engine_types import EngineType, resolve_type_settings


class MonitorSettings(Struct, frozen=True, forbid_unknown_fields=True):
    false_alerts_per_1000: Annotated[float, Meta(ge=0.001, le=20)] = 1.0
    max_aircraft: Annotated[int, Meta(ge=1)] = 200_000
    types: dict[str, EngineType] = {}

    def __post_init__(self) -> None:
        for name, engine_type in self.types.items():
            _check_components(name, resolve_type_settings(name, self.types))
            for cause, signature in structs.asdict(engine_type.signatures).items():
                if signature and not (any(signature) and all(abs(change) < 1000 for change in signature)):
                    raise ValueError(
                        f"the {cause} signature of {name} must be a finite change, not all zeros"
                    )
                if signature and cause == "wash" and signature[0] >= 0:
                    raise ValueError(f"the wash signature of {name} must lower EGT")


def _check_components(type_name: str, engine_type: EngineType) -> None:
    if (count := len(engine_type.components)) > MAX_USER_COMPONENTS:
        raise ValueError(f"{type_name} has {count} `components`, over the limit of {MAX_USER_COMPONENTS}")
    for name, component in engine_type.components.items():
        if name in ("wash", "shop_visit") or (name == "unknown" and (component.signature or component.cause)):
            raise ValueError(f"the component name {name} of {type_name} is reserved")
        if name not in COMPONENT_BY_NAME and component.signature is None:
            raise ValueError(
                f"the component {name} of {type_name} is not built in, so it needs a `signature`"
            )
