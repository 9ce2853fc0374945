"""Model metadata: the identity of the training data and its standardisation parameters."""

from typing import Literal

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from enginewatch.models.aesim import features
from enginewatch.models.aesim.record import (
    OUTPUT_CHANNELS,
    RUNNING,
    SWITCH_COLUMNS,
    EngineRecord,
    Mask,
)
from enginewatch.models.physics.atmosphere import Floats

FORMAT_VERSION = 2
# The training range's tolerance and the minimum SD of ambient temperature, altitude, Mach and throttle.
INPUT_TOLERANCES = np.array([2.0, 1000.0, 0.02, 2.0])
# Rows are fitted independently, so the mean has more second-to-second noise than a recording has.
MEAN_SMOOTHING_S, SD_SMOOTHING_S = 0.7, 10.0

Float32Array = NDArray[np.float32]
ThrottleChannel = Literal["throttle_deg", "n2_pct"]


class SlowNoise(Struct):
    """One Gaussian process in the normalised residuals. Each matrix maps unit noise to the channels."""

    time_scale_s: float | None  # None is constant over a flight
    shared_matrix: list[list[float]]  # for the part that sister engines have in common
    own_matrix: list[list[float]]


class ModelMetadata(Struct, kw_only=True):
    """The content of aesim.json. A field's `name=` is its stored key, which must not change."""

    format_version: int = FORMAT_VERSION
    engine_type: str | None
    # The channel is `n2_pct` if no throttle is recorded.
    throttle_channel: ThrottleChannel = field(name="lever")
    # The output channels that are present in the training data.
    output_channels: list[str] = field(name="outputs")
    max_cycles_by_engine: dict[str, float | None] = field(name="engines")  # The keys are in embedding order.
    # None if the training data spans fewer than MIN_CYCLE_SPAN cycles.
    cycle_range: tuple[float, float] | None = field(name="cycles")
    record_ids: list[str] = field(name="records")
    # These flights are used only to fit `slow_noise`.
    calibration_flight_ids: list[str] = field(name="held_back")
    digest: int  # CRC-32 of the training data
    # The lengths of the input and output lists are those of the networks.
    input_mean: list[float]
    input_sd: list[float]
    input_min: list[float] = field(name="input_lowest")
    input_max: list[float] = field(name="input_highest")
    output_mean: list[float]
    output_sd: list[float]
    seed: int
    step_count: int = field(name="steps", default=0)
    embedding_size: int
    has_embedding_input: bool = False  # whether the first layer also reads the embedding
    network_count: int = 1  # the size of the response model's ensemble
    has_drift: bool = False  # whether training lets the embeddings change over time
    smoothing_s: tuple[float, float] = (MEAN_SMOOTHING_S, SD_SMOOTHING_S)  # 0 for none
    # For each output, the converter's quantisation step, and the step to which that is rounded; 0 for none.
    resolutions: list[float]
    rounding_steps: tuple[float, ...] = (0.0,) * len(OUTPUT_CHANNELS)
    samples_per_second: int  # the recorder's samples that are averaged into one reading
    slow_noise: list[SlowNoise] = []
    sister_correlation: float = 0.0  # between the generator noise of sister engines
    # Maximum predicted residual SD over the training data, in standardised units.
    max_residual_sd: tuple[float, ...] = field(name="widest_spread", default=())

    @property
    def engine_keys(self) -> list[str]:
        """The keys of the training engines, in embedding order."""
        return list(self.max_cycles_by_engine)

    @property
    def channel_count(self) -> int:
        """The number of network outputs, which are the first of `OUTPUT_CHANNELS`."""
        return len(self.output_mean)

    @property
    def output_mask(self) -> Mask:
        """True for each network output that was trained."""
        return np.isin(OUTPUT_CHANNELS[: self.channel_count], self.output_channels)

    @property
    def switch_columns(self) -> list[int]:
        """The `SWITCH_COLUMNS` that varied in the training data. The model ignores the others."""
        ranges = np.subtract(self.input_max, self.input_min)[features.SWITCH_STATE_COLUMNS]
        return [SWITCH_COLUMNS[index] for index in np.flatnonzero(ranges)]

    def standardize_features(self, values: Floats) -> Float32Array:
        """Return the feature `values` that the model reads, standardised and clipped to the training range.

        Outside that range, only the standard-day correction extrapolates.
        """
        lower, upper, mean, sd = np.array(
            [self.input_min, self.input_max, self.input_mean, self.input_sd], np.float32
        )
        return np.asarray((values[..., : len(mean)].astype(np.float32).clip(lower, upper) - mean) / sd)

    def find_out_of_range_inputs(self, mission: Floats) -> Mask:
        """Flag ambient temperature, altitude, Mach and throttle of `mission` outside the training range."""
        inputs = features.compute_mission_features(mission)[:, :RUNNING]
        lower_bounds = self.input_min[:RUNNING] - INPUT_TOLERANCES
        upper_bounds = self.input_max[:RUNNING] + INPUT_TOLERANCES
        return np.asarray((inputs < lower_bounds) | (inputs > upper_bounds))

    def standardize_outputs(self, corrected: Floats) -> Float32Array:
        """Standardise the `corrected` readings that the model predicts; untrained channels are NaN."""
        outputs = (corrected[..., : self.channel_count] - self.output_mean) / self.output_sd
        return np.where(self.output_mask, outputs, np.nan).astype(np.float32)

    def destandardize_outputs(self, outputs: Floats, mission: Floats) -> Floats:
        """Convert standardised `outputs` to all `OUTPUT_CHANNELS` on `mission`; NaN if not predicted."""
        corrected = np.full((*outputs.shape[:-1], len(OUTPUT_CHANNELS)), np.nan)
        scales = np.where(self.output_mask, self.output_sd, np.nan)
        corrected[..., : self.channel_count] = np.maximum(outputs * scales + self.output_mean, 0)
        return np.asarray(corrected * features.compute_correction_factors(mission) + features.ABSOLUTE_ZERO)

    def get_cycles(self, record: EngineRecord) -> float | None:
        """Return `record.cycles`, defaulting to the engine's maximum in the training data."""
        return self.max_cycles_by_engine.get(record.engine_key) if record.cycles is None else record.cycles

    def compute_wear(self, record: EngineRecord) -> float:
        """Return the cycles of `record`, scaled so that `cycle_range` maps to [-1, 1]; 0 if unknown."""
        cycles = self.get_cycles(record)
        if cycles is None or self.cycle_range is None:
            return 0.0
        min_cycles, max_cycles = self.cycle_range
        return 2 * (cycles - min_cycles) / (max_cycles - min_cycles) - 1
