"""Model bundles: the trained models of one engine type, stored as JSON and NumPy arrays."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct

from enginewatch.errors import UserError
from enginewatch.models.baseline import physical
from enginewatch.models.baseline.paper import serving
from enginewatch.models.compiled import Floats
from enginewatch.models.health.model import Classifier
from enginewatch.models.learned_components import LearnedComponent
from enginewatch.models.margin import ThrustCurve
from enginewatch.models.physics.gas_path import MAX_CHANNELS, MIN_CHANNELS
from enginewatch.models.physics.power import PowerSetting
from enginewatch.models.transient import FlightBaseline
from enginewatch.models.type_names import normalize_type_name
from enginewatch.staging import stage_output

# Format 1 has three channels and none of the fields that have defaults, so the same types decode it.
FORMAT_VERSION = 2
BUILT_IN_DIRECTORY = Path(__file__).parent / "built_in"
UNTYPED = "untyped"  # the type of the bundle that applies only to engines without a type
DESCRIPTION_FILE = "bundle.json"

Method = Literal["physical", "grnn", "rbf", "svr", "forest"]
PerChannel = tuple[
    float, ...
]  # one value for each of the baseline's channels: a prefix of `TRENDED_CHANNELS`
Quad = tuple[float, float, float, float]  # one value per column of `physical.compute_conditions`


class Noise(Struct, frozen=True):
    """The noise and deterioration of healthy engines. Variances are of 100 × log reading, in %²."""

    own: tuple[PerChannel, ...]  # per-report covariance of a single engine
    common: tuple[PerChannel, ...]  # per-report covariance shared by an aircraft's engines
    own_wander_per_day: PerChannel
    common_wander_per_day: PerChannel
    slope: tuple[Quad, ...]  # between-engine variance of the sensitivity to each condition
    wear_pct_per_day: float  # mean EGT deterioration rate, not a variance
    wear_rate: float  # between-engine variance of `wear_pct_per_day`
    # An empty field was not learned, and the value from the influence coefficients applies.
    wear_direction: PerChannel = ()  # the change per 1% of EGT
    wash_pct: PerChannel = ()  # the effect of the median wash
    wash_count: int = 0
    outlier_rate: PerChannel = ()  # the fraction of readings that are spikes of one sign
    level_sd: PerChannel = ()  # the standard deviation of the engines' levels, not a variance


class Baseline(Struct):
    """The baseline of one flight phase. `lowest` and `highest` bound the conditions that it covers."""

    method: Method
    lowest: Quad
    highest: Quad
    typical_egt_k: float
    pct_per_tat_c: tuple[float | None, ...]
    noise: Noise
    summary: dict[str, float | str]  # statistics of the training data
    # The errors are keyed by method name.
    held_out_errors: dict[str, tuple[float | None, ...]]
    arrays: dict[str, Floats] = {}
    typical_k: tuple[float | None, ...] = ()  # None for a channel that is not a predicted temperature
    pct_per_n1_pct: tuple[float | None, ...] = ()
    power_setting: PowerSetting = "n1_pct"  # any other is converted to an equivalent N1 input

    def predict(self, inputs: Floats, conditions: Floats) -> Floats:
        """Return the log of each of the baseline's channels, for rows of `inputs` and their `conditions`."""
        if self.method == "physical":
            return physical.evaluate_polynomial(self.arrays["coefficients"], conditions)
        return serving.predict_readings(self.method, self.arrays, inputs)

    def covers(self, conditions: Floats) -> np.typing.NDArray[np.bool_]:
        """Return whether each row of `conditions` is within the training range."""
        return np.asarray(
            reduce(np.logical_and, ((conditions >= self.lowest) & (conditions <= self.highest)).T)
        )


class Bundle(Struct):
    """The trained models of one engine type. `baselines` is keyed by flight phase."""

    format_version: int
    engine_type: str
    name: str
    baselines: dict[str, Baseline]
    classifier: Classifier | None = None
    thrust_curve: ThrustCurve | None = None
    flight: FlightBaseline | None = None  # the transient baseline, which scores frames
    components: dict[str, LearnedComponent] = {}  # learned from findings, keyed by component


class _VersionHeader(Struct):
    format_version: int


def compute_fingerprint(baseline: Baseline) -> int:
    """Return a checksum of the arrays of `baseline`, which changes if its predictions may change."""
    return zlib.crc32(b"".join(baseline.arrays[name].tobytes() for name in sorted(baseline.arrays)))


def save_bundle(bundle: Bundle, models_directory: Path) -> Path:
    """Save `bundle` in `models_directory`, and return the bundle's directory."""
    return save_bundles([bundle], models_directory)[0]


def save_bundles(bundles: Sequence[Bundle], models_directory: Path) -> list[Path]:
    """Save `bundles` in `models_directory`; return their directories. A failed write replaces no bundle."""
    names = [re.sub(r"[^A-Za-z0-9-]", lambda match: f"_{ord(match[0]):x}_", b.engine_type) for b in bundles]
    with stage_output(models_directory) as staging_directory:
        for name, bundle in zip(names, bundles, strict=True):
            if (models_directory / name).is_dir():  # preserve files that the user added
                shutil.copytree(
                    models_directory / name, staging_directory / name, copy_function=shutil.copyfile
                )
            _write_bundle(bundle, staging_directory / name)
    return [models_directory / name for name in names]


def _write_bundle(bundle: Bundle, bundle_directory: Path) -> None:
    bundle_directory.mkdir(exist_ok=True)
    for phase, baseline in bundle.baselines.items():
        np.savez_compressed(bundle_directory / f"{phase}.npz", allow_pickle=False, **baseline.arrays)
    baselines_without_arrays = {
        phase: msgspec.structs.replace(b, arrays={}) for phase, b in bundle.baselines.items()
    }
    text = msgspec.json.encode(msgspec.structs.replace(bundle, baselines=baselines_without_arrays))
    (bundle_directory / DESCRIPTION_FILE).write_bytes(msgspec.json.format(text, indent=1) + b"\n")


def load_bundle(bundle_directory: Path) -> Bundle:
    """Load the bundle in `bundle_directory`. Raise `UserError` if it is damaged or its format is too new."""
    text = (bundle_directory / DESCRIPTION_FILE).read_bytes()
    try:
        version = msgspec.json.decode(text, type=_VersionHeader).format_version
        if version > FORMAT_VERSION:
            raise UserError(
                f"The bundle {bundle_directory} has format {version}, and this enginewatch reads up to "
                f"{FORMAT_VERSION}: upgrade enginewatch, or retrain with this version."
            )
        bundle = msgspec.json.decode(text, type=Bundle)
        for phase, baseline in bundle.baselines.items():
            with np.load(bundle_directory / f"{phase}.npz", allow_pickle=False) as arrays:
                baseline.arrays = dict(arrays)
            _check_channel_counts(baseline)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"The bundle {bundle_directory} is damaged: {error}") from error
    return bundle


def _check_channel_counts(baseline: Baseline) -> None:
    """Raise ValueError unless the fields of `baseline` agree on a valid channel count."""
    noise, count = baseline.noise, len(baseline.noise.own)
    outputs = baseline.arrays.get("coefficients", baseline.arrays.get("target_span", ()))
    required = (
        noise.common, *noise.own, *noise.common, noise.own_wander_per_day, noise.common_wander_per_day,
        noise.slope, baseline.pct_per_tat_c, np.transpose(outputs),
    )  # fmt: skip
    optional = (
        noise.wear_direction, noise.wash_pct, noise.outlier_rate, baseline.typical_k, baseline.pct_per_n1_pct,
        noise.level_sd,
    )  # fmt: skip
    counts = {count, *map(len, required), *map(len, filter(None, optional))}
    if len(counts) > 1 or not MIN_CHANNELS <= count <= MAX_CHANNELS:
        raise ValueError(f"a baseline's fields have {sorted(counts)} channels")


def load_bundles(models_directory: Path) -> dict[str, Bundle]:
    """Load the bundles in `models_directory` and its non-hidden subdirectories, keyed by engine type."""
    files = [
        *models_directory.glob(DESCRIPTION_FILE),
        *sorted(models_directory.glob(f"[!.]*/{DESCRIPTION_FILE}")),
    ]
    if not files:
        raise UserError(
            f"There is no model bundle in {models_directory}. "
            f"`enginewatch train --out {models_directory}` creates one."
        )
    bundles: dict[str, Bundle] = {}
    directories_by_type: dict[str, Path] = {}
    for file in files:
        bundle = load_bundle(file.parent)
        first_directory = directories_by_type.setdefault(normalize_type_name(bundle.engine_type), file.parent)
        if first_directory != file.parent:
            raise UserError(
                f"{first_directory} and {file.parent} are both bundles for {bundle.engine_type}. "
                f"Move one of them out of {models_directory}."
            )
        bundles[bundle.engine_type] = bundle
    return bundles
