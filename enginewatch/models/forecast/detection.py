"""Finds the washes, shop visits and other steps in a loss series, and measures each one.

Fouling approaches its limit exponentially, so a wash adds a decaying exponential to the series, whatever part
of the fouling it removes. Any other event adds a step. Events are selected stepwise by Bayes factor.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.ndimage import maximum_filter1d

from enginewatch.models.forecast import terms
from enginewatch.models.forecast.history import EventKind, EventSource, Floats, KnownEvent
from enginewatch.models.forecast.series import LossSeries, estimate_noise_sd_c, remove_spikes

SEARCHED_KINDS: tuple[EventKind, ...] = ("wash", "step")
WASH_PROBABILITY_PER_DAY, STEP_PROBABILITY_PER_DAY = 1 / 150, 1 / 3000
# The monitor also sees fuel flow and the sister engine, so its alerts raise the odds of the preceding days.
RECOGNITION_LOG_ODDS, MAX_RECOGNITION_DELAY_DAYS = 3.0, 20.0
MIN_SEPARATION_DAYS, MIN_WASH_INTERVAL_DAYS = 3.0, 7.0
RECORD_TOLERANCE_DAYS, MIN_READINGS_BEFORE, MIN_READINGS_AFTER = 3.0, 3, 2
MIN_MOVE_LOG_ODDS = 2.0  # to move a recorded event within its tolerance
MAX_EVENTS_PER_YEAR = 26
MIN_SHOP_VISIT_RECOVERY_C, MIN_DECAY = 8.0, 0.2  # the latter is a fraction of the time constant
MIN_WASH_RECOVERY, MIN_COMPLETE_RECOVERY = 0.3, 0.65  # fractions of the engine's median wash
RATE_SD_C_PER_DAY, WANDER_SD_C, SEASON_SD_C, BREAK_IN_SD_C, FOULING_SD_C = 0.1, 0.08, 2.0, 3.0, 15.0
RESIDUAL_BLOCK_SIZE, SEED_WINDOW, MIN_SEED_SD = 8, 7, 2.7
C_PER_FUEL_FLOW_PCT = 10.0  # the typical ratio at a wash; it puts fuel flow on the scale of the EGT priors
MIN_FUEL_PCT_PER_C = 0.03  # the smallest ratio of a type's washes
MIN_FUEL_CONFIRMATION, FUEL_TEST_SD = 0.25, 4.0  # the former is a fraction of the expected fall in fuel flow
MAX_EXPONENT = 600.0  # prevents overflow


@dataclass(frozen=True, slots=True)
class WashPrior:
    """What a wash does to the engines of one type."""

    recovery_c: float = 7.0
    recovery_sd_c: float = 4.0
    time_constant_days: float = 90.0
    fuel_pct_per_c: float = MIN_FUEL_PCT_PER_C


@dataclass(frozen=True, slots=True)
class LossEvent:
    """An event that precedes the reading at `index`. If no reading follows it, its sizes are NaN."""

    index: int
    kind: EventKind
    source: EventSource
    recorded_day: float = math.nan
    recovery_c: float = math.nan
    recovery_sd_c: float = math.nan
    fuel_recovery_pct: float = math.nan
    is_partial: bool = False  # a wash that recovered much less than the engine's other washes
    is_egt_only: bool = False  # fuel flow did not fall with EGT


def detect_events(series: LossSeries, prior: WashPrior) -> list[LossEvent]:
    """Return the recorded and the detected events of `series` in time order, given the type's `prior`."""
    search = _EventSearch(series, prior)
    search.seed_washes()
    search.add_events()
    search.inflate_noise()
    search.revise_events()
    if search.add_events():
        search.revise_events()
    return _classify_events(search.measure_events(), series, prior)


class _EventSearch:
    """Stepwise selection of the events of `series`, starting from the recorded ones."""

    def __init__(self, series: LossSeries, prior: WashPrior) -> None:
        self._series, self._prior, self._noise_factor = series, prior, 1.0
        exposure_days, self._indexes = series.exposure_days, np.arange(len(series.day))
        time_constant_days = max(prior.time_constant_days, 2 * exposure_days[-1] / MAX_EXPONENT)
        self._decay = np.exp(-exposure_days / time_constant_days)
        blocks = (
            (np.ones((len(exposure_days), 1)), terms.LEVEL_SD_C),
            (exposure_days[:, None], RATE_SD_C_PER_DAY),
            (self._decay[:, None], FOULING_SD_C),
            (np.exp(-exposure_days[:, None] / terms.BREAK_IN_DAYS), BREAK_IN_SD_C),
            (terms.build_season_terms(series.day), SEASON_SD_C),
            (terms.build_wander_terms(exposure_days), WANDER_SD_C),
        )
        self._base_terms = np.vstack([columns.T * sd for columns, sd in blocks])  # each has a unit prior
        self._shapes = np.stack([self._decay, np.ones(len(exposure_days))])  # indexed like `SEARCHED_KINDS`
        self._base_products = self._correlate_candidates(self._base_terms)
        self._loss_products = self._correlate_candidates(series.loss_c[None])[:, 0]
        self._square_sums = _sum_suffixes(series.weight * self._shapes**2) / self._shapes**2
        self._events = _list_recorded_events(series)
        self._log_priors = np.stack([self._build_log_prior(kind) for kind in SEARCHED_KINDS])

    def _build_log_prior(self, kind: EventKind) -> Floats:
        """Return the log prior odds of an event of `kind` before each reading."""
        day, is_wash = self._series.day, kind == "wash"
        per_day = WASH_PROBABILITY_PER_DAY if is_wash else STEP_PROBABILITY_PER_DAY
        log_odds: Floats = np.log((np.diff(day, prepend=day[0] - 1) * per_day).clip(max=1))
        log_odds += RECOGNITION_LOG_ODDS * self._find_recognised(is_wash)
        log_odds[:MIN_READINGS_BEFORE] = log_odds[max(len(day) - MIN_READINGS_AFTER + 1, 0) :] = -np.inf
        return log_odds

    def _find_recognised(self, is_wash: bool) -> Floats:
        """Return 1 for each reading shortly before a recovery alert of the monitor, and otherwise 0."""
        alert_days = [
            event.day
            for event in self._series.history.events
            if event.source == "recognised" and (event.kind == "wash") == is_wash
        ]
        delays_days = np.subtract.outer(alert_days, self._series.day)
        is_recognised = ((delays_days >= 0) & (delays_days <= MAX_RECOGNITION_DELAY_DAYS)).any(axis=0)
        return np.asarray(is_recognised, float)

    def _get_size_prior(self, kind: EventKind) -> tuple[float, float]:
        """Return the mean and standard deviation of the change in loss at an event of `kind`."""
        return (
            (-self._prior.recovery_c, self._prior.recovery_sd_c) if kind == "wash" else (0.0, terms.STEP_SD_C)
        )

    def _correlate_candidates(self, rows: Floats) -> Floats:
        """Return the weighted product of each of `rows` with the term of each kind of event at each index."""
        shapes = self._shapes[:, None]
        return np.asarray(_sum_suffixes(rows * (self._series.weight * shapes)) / shapes)

    def _build_design(self, events: Sequence[LossEvent]) -> Floats:
        """Return a row for each base term, followed by a row for each of `events`."""
        first = np.array([event.index for event in events], np.intp)
        shapes = self._shapes[[int(event.kind != "wash") for event in events]]
        initial = shapes[np.arange(len(events)), first.clip(max=len(self._indexes) - 1), None]
        return np.vstack([self._base_terms, (self._indexes >= first[:, None]) * shapes / initial])

    def _fit_design(
        self, design: Floats, kinds: Sequence[EventKind], values_c: Floats, weight: Floats
    ) -> tuple[Floats, Floats]:
        """Return the posterior mean and covariance for `values_c`. `kinds` selects the events' priors."""
        size_priors = [(0.0, 1.0)] * len(self._base_terms) + [self._get_size_prior(kind) for kind in kinds]
        (prior_mean, prior_sd), weighted = np.array(size_priors).T, design * weight
        covariance = np.linalg.inv(weighted @ design.T + np.diag(prior_sd**-2))
        return covariance @ (weighted @ values_c + prior_mean / prior_sd**2), covariance

    def _compute_log_odds(self, events: Sequence[LossEvent]) -> Floats:
        """Return the log posterior odds of one more event than `events`, for each searched kind and index."""
        series, design, factor = self._series, self._build_design(events), self._noise_factor
        mean, covariance = self._fit_design(
            design, [e.kind for e in events], series.loss_c, series.weight / factor
        )
        event_products = self._correlate_candidates(design[len(self._base_terms) :])
        cross = np.concatenate([self._base_products, event_products], axis=1)
        explained = np.einsum("kpn,kpn->kn", covariance @ cross, cross)
        information = (self._square_sums / factor - explained / factor**2).clip(0)
        mean_c, sd_c = np.array([self._get_size_prior(kind) for kind in SEARCHED_KINDS]).T[:, :, None]
        score, precision = (
            (self._loss_products - mean @ cross) / factor + mean_c / sd_c**2,
            information + sd_c**-2,
        )
        log_factor = score**2 / precision - (mean_c / sd_c) ** 2 - np.log(precision * sd_c**2)
        log_factor[0, score[0] >= 0] = -np.inf  # a wash cannot raise the loss
        return np.asarray(log_factor / 2 + self._log_priors)

    def _select_event(self, events: Sequence[LossEvent], first: int, end: int) -> LossEvent | None:
        """Return the likeliest event in addition to `events` with an index in [`first`, `end`), if any."""
        day, log_odds = self._series.day, self._compute_log_odds(events)
        for event in events:
            distance_days = np.abs(day - day[min(event.index, len(day) - 1)])
            log_odds[:, distance_days < MIN_SEPARATION_DAYS] = -np.inf
            if event.kind == "wash":
                log_odds[0, distance_days < MIN_WASH_INTERVAL_DAYS] = -np.inf
        candidates = log_odds[:, first:end]
        kind_index, offset = divmod(int(candidates.argmax()), candidates.shape[1])
        nearby = candidates[kind_index, max(offset - SEED_WINDOW, 0) : offset + SEED_WINDOW + 1]
        if np.logaddexp.reduce(nearby) < 0:  # a small event's probability is spread over several days
            return None
        return LossEvent(first + offset, SEARCHED_KINDS[kind_index], "inferred")

    def seed_washes(self) -> None:
        """Add a wash at each local fall in the loss, for `revise_events` to confirm.

        Stepwise selection alone misses frequent washes: one tooth of a sawtooth explains little of it.
        """
        series = self._series
        sums = np.cumsum(np.pad([series.weight * series.loss_c, series.weight], ((0, 0), (1, 0))), axis=1)
        before = sums[:, :-1] - sums[:, (self._indexes - SEED_WINDOW).clip(0)]
        after = sums[:, (self._indexes + SEED_WINDOW).clip(max=len(series.day))] - sums[:, :-1]
        fall_sd = np.zeros(len(series.day))
        (before_sum, before_weight), (after_sum, after_weight) = before[:, 1:], after[:, 1:]
        fall_sd[1:] = (before_sum / before_weight - after_sum / after_weight) / np.sqrt(
            1 / before_weight + 1 / after_weight
        )
        is_peak = (fall_sd > MIN_SEED_SD) & (fall_sd == maximum_filter1d(fall_sd, 2 * SEED_WINDOW + 1))
        for index in np.flatnonzero(is_peak).tolist():
            if all(abs(index - event.index) > SEED_WINDOW for event in self._events):
                self._events.append(LossEvent(index, "wash", "inferred"))

    def add_events(self) -> bool:
        """Add events while one is likely. Return whether any was added."""
        day, initial_count = self._series.day, len(self._events)
        max_count = initial_count + 1 + MAX_EVENTS_PER_YEAR * (day[-1] - day[0]) / terms.YEAR_DAYS
        while len(self._events) < max_count and (event := self._select_event(self._events, 0, len(day))):
            self._events.append(event)
        self._events.sort(key=lambda event: event.index)
        return len(self._events) > initial_count

    def inflate_noise(self) -> None:
        """Reduce the weights if the residuals are correlated, as those of a smoothed margin are."""
        series, design = self._series, self._build_design(self._events)
        mean, _ = self._fit_design(
            design, [event.kind for event in self._events], series.loss_c, series.weight
        )
        block_count = len(series.day) // RESIDUAL_BLOCK_SIZE
        residuals = ((series.loss_c - mean @ design) * np.sqrt(series.weight))[
            : block_count * RESIDUAL_BLOCK_SIZE
        ]
        square_sum = (residuals.reshape(-1, RESIDUAL_BLOCK_SIZE).sum(axis=1) ** 2).sum() / RESIDUAL_BLOCK_SIZE
        self._noise_factor = max(square_sum / max(block_count, 1), 1.0)

    def revise_events(self) -> None:
        """Move, reclassify or remove each event, given the others. A recorded one moves a few days."""
        day, revised = self._series.day, list[LossEvent]()
        for position, event in enumerate(self._events):
            later = self._events[position + 1 :]
            if event.source != "recorded":
                first, end = revised[-1].index if revised else 0, later[0].index + 1 if later else len(day)
                revised += filter(
                    None, [self._select_event([*revised, *later], min(first, event.index), end)]
                )
                continue
            nearby = np.flatnonzero(np.abs(day - event.recorded_day) <= RECORD_TOLERANCE_DAYS)
            if len(nearby) and event.kind != "step" and event.index < len(day):
                log_odds = self._compute_log_odds([*revised, *later])[int(event.kind != "wash")]
                best = int(nearby[log_odds[nearby].argmax()])
                event = (
                    replace(event, index=best)
                    if log_odds[best] > log_odds[event.index] + MIN_MOVE_LOG_ODDS
                    else event
                )
            revised.append(event)
        self._events = sorted(revised, key=lambda event: event.index)

    def measure_events(self) -> list[LossEvent]:
        """Return the events with their sizes in EGT and fuel flow, which are not shrunk to the type's."""
        series, events = self._series, self._events
        if not events:
            return []
        fuel_pct = series.history.fuel_flow_deviation_pct[np.searchsorted(series.history.day, series.day)]
        fuel_c = remove_spikes(C_PER_FUEL_FLOW_PCT * fuel_pct)
        fuel_weight = np.isfinite(fuel_c) / estimate_noise_sd_c(fuel_c) ** 2
        sizes, design = [], self._build_design(events)
        egt_weight = series.weight / self._noise_factor
        for values_c, weight in ((series.loss_c, egt_weight), (np.nan_to_num(fuel_c), fuel_weight)):
            mean, covariance = self._fit_design(design, ["step"] * len(events), values_c, weight)
            sd_c = np.sqrt(np.diag(covariance))[-len(events) :]
            sizes += [np.where(sd_c < terms.STEP_SD_C / 2, -mean[-len(events) :], np.nan), sd_c]
        is_recognised = {is_wash: self._find_recognised(is_wash) for is_wash in (False, True)}
        measured = []
        for event, (egt_c, egt_sd_c, fuel_size_c, fuel_sd_c) in zip(
            events, np.transpose(sizes).tolist(), strict=True
        ):
            expected_c = egt_c * self._prior.fuel_pct_per_c * C_PER_FUEL_FLOW_PCT
            is_alerted = event.source == "inferred" and is_recognised[event.kind == "wash"][event.index]
            measured.append(
                replace(
                    event,
                    source="recognised" if is_alerted else event.source,
                    recovery_c=egt_c,
                    recovery_sd_c=egt_sd_c,
                    fuel_recovery_pct=fuel_size_c / C_PER_FUEL_FLOW_PCT,
                    is_egt_only=fuel_size_c
                    < min(MIN_FUEL_CONFIRMATION * expected_c, expected_c - FUEL_TEST_SD * fuel_sd_c),
                )
            )
        return measured


def _sum_suffixes(values: Floats) -> Floats:
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def _list_recorded_events(series: LossSeries) -> list[LossEvent]:
    """Return the recorded events of `series` after its first reading, without duplicates."""
    events: list[LossEvent] = []
    bundle_changes = [
        KnownEvent(day, "step") for day in series.history.bundle_change_days if not series.is_margin
    ]
    for known in sorted([*series.history.events, *bundle_changes]):
        index = int(np.searchsorted(series.day, known.day))
        if known.source != "recorded" or index == 0:
            continue
        event = LossEvent(index, known.kind, "recorded", known.day)
        if not events or (events[-1].index != index and known.day - events[-1].recorded_day > 1):
            events.append(event)
        elif event.kind == "shop_visit":  # it includes any wash or step of the same time
            events[-1] = event
        elif events[-1].kind not in ("shop_visit", event.kind):
            events.append(event)
    return events


def _classify_events(events: Sequence[LossEvent], series: LossSeries, prior: WashPrior) -> list[LossEvent]:
    """Return `events` with large recoveries as shop visits, and a lone fall in EGT alone as a step.

    A failing probe lowers EGT and not fuel flow. If such falls recur and decay, they are fitted as washes.
    """
    egt_only_count = sum(event.kind == "wash" and event.is_egt_only for event in events)
    is_recurring = 2 * egt_only_count > sum(event.kind == "wash" for event in events) and (
        egt_only_count > 1 or series.is_margin
    )
    recoveries_c = [event.recovery_c for event in events if event.kind == "wash" and event.recovery_c > 0]
    usual_c, classified = float(np.median([prior.recovery_c, *recoveries_c])), []
    starts_days = series.exposure_days.take(
        [event.index for event in events] + [len(series.day)], mode="clip"
    )
    for event, duration_days in zip(events, np.diff(starts_days).tolist(), strict=True):
        kind = event.kind
        # Too little of a wash decays before the next event to distinguish it from a step, except by its size.
        if (
            kind == "step"
            and event.source != "recorded"
            and duration_days < MIN_DECAY * prior.time_constant_days
        ):
            kind = "wash" if abs(event.recovery_c - usual_c) < (1 - MIN_COMPLETE_RECOVERY) * usual_c else kind
        if (
            event.source != "recorded"
            and kind == "wash"
            and ((event.is_egt_only and not is_recurring) or event.recovery_c < MIN_WASH_RECOVERY * usual_c)
        ):
            kind = "step"
        elif kind == "step" and not event.is_egt_only and event.recovery_c > MIN_SHOP_VISIT_RECOVERY_C:
            kind = "shop_visit"
        classified.append(
            replace(event, kind=kind, is_partial=event.recovery_c < MIN_COMPLETE_RECOVERY * usual_c)
        )
    return classified
