"""Trains a model bundle for each engine type in a history. This module prints no output."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import structs
from threadpoolctl import threadpool_limits

from enginewatch.agent.config.settings import Settings
from enginewatch.agent.readers.config_files import open_fleet
from enginewatch.errors import UserError
from enginewatch.models.baseline.selection import MIN_REPORT_COUNT
from enginewatch.models.bundle import Baseline, Bundle, Method
from enginewatch.models.health.fitting import fit_classifier
from enginewatch.models.health.model import Classifier
from enginewatch.models.transient import MIN_TRAINING_DURATION_S
from enginewatch.models.type_names import is_same_family
from enginewatch.processors.schema.finding_codes import ConfirmedFinding
from enginewatch.processors.schema.messages import Frame, Report
from enginewatch.processors.training.bundles import (
    InsufficientLabelsError,
    attach_classifier,
    attach_flight_baseline,
    build_labelled_examples,
    select_default_classifier,
    train_bundle,
)
from enginewatch.processors.training.datasets import build_histories
from enginewatch.processors.training.findings import FindingsResult, UnusedFinding, learn_from_findings
from enginewatch.processors.training.flights import (
    extract_snapshots,
    sample_recordings,
    train_flight_baseline,
)
from enginewatch.processors.training.labels import Labelling


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `train`."""

    labelling: Labelling
    method: Method | None = None  # None selects the baseline method by held-out error
    engine_type: str | None = None  # None trains all types
    job_count: int | None = None  # None uses every core


@dataclass
class TrainingResult:
    """The models of one engine type, and the amount of data that was available for them."""

    engine_type: str
    report_counts: dict[str, int]  # keyed by flight phase
    baselines: dict[str, Baseline] = field(default_factory=dict)  # keyed by flight phase
    # The reason that the labels cannot train a classifier. If it is set, `bundle` is None.
    label_error: str | None = None
    # The total engine running time in the frames, or None if the type has no frames.
    running_time_s: int | None = None
    findings: FindingsResult = field(default_factory=FindingsResult)
    bundle: Bundle | None = None


class Trainer:
    """Trains on `reports`, `flights` and `findings`, with the fleet file and monitor settings of `settings`.

    `flights` is iterated several times.
    """

    def __init__(
        self,
        reports: Sequence[Report],
        flights: Iterable[list[Frame]],
        findings: Sequence[ConfirmedFinding],
        options: TrainingOptions,
        settings: Settings,
    ) -> None:
        self._options, self._settings, self._flights, self._findings = options, settings, flights, findings
        self._reports = [*reports, *_extract_missing_snapshots(reports, flights)]
        dataset = build_histories(self._reports)
        self._histories_by_type = dataset.by_type
        self.untyped_row_count = dataset.untyped_row_count
        # Reports and frames can differ in the case of a type's name.
        names = {name.casefold(): name for name in dataset.by_type}
        self._recordings_by_type = {
            names.get(name.casefold(), name): sample for name, sample in sample_recordings(flights).items()
        }

    def train_types(self) -> Iterator[TrainingResult]:
        """Train each selected engine type, and yield its result."""
        selected_type = self._options.engine_type
        for engine_type in {**self._histories_by_type, **self._recordings_by_type}:
            if not selected_type or is_same_family(engine_type, selected_type):
                with threadpool_limits(1):  # BLAS results vary with its thread count
                    result = self._train_type(engine_type)
                yield result

    def list_unmatched_findings(self, results: Sequence[TrainingResult]) -> list[UnusedFinding]:
        """Return the findings that belong to none of the engine types of `results`."""
        matched = {finding for result in results for finding in result.findings.findings}
        reason = "the aircraft has no reports of a trained type"
        return [UnusedFinding(finding, reason) for finding in self._findings if finding not in matched]

    def _train_type(self, engine_type: str) -> TrainingResult:
        phases = self._histories_by_type.get(engine_type, {})
        result = TrainingResult(
            engine_type, {phase: history.report_count for phase, history in phases.items()}
        )
        if bundle := train_bundle(engine_type, phases, self._options.method, self._options.job_count):
            result.baselines = bundle.baselines
            if self._findings:
                monitor_settings, fleet = self._settings.monitor, open_fleet(self._settings.input)
                result.findings = learn_from_findings(
                    bundle, self._reports, self._findings, monitor_settings, fleet
                )
                bundle = structs.replace(bundle, components=result.findings.learned)
            try:
                result.bundle = attach_classifier(bundle, self._train_classifier(bundle))
            except InsufficientLabelsError as error:
                result.label_error = str(error)
                return result
        if engine_type in self._recordings_by_type:
            sample = self._recordings_by_type[engine_type]
            result.running_time_s = sample.running_time_s
            if flight_baseline := train_flight_baseline(sample, self._flights):
                result.bundle = attach_flight_baseline(result.bundle, engine_type, flight_baseline)
        return result

    def _train_classifier(self, bundle: Bundle) -> Classifier | None:
        labelling, settings = self._options.labelling, self._settings
        if labelling.source == "simulated":
            return select_default_classifier(bundle)
        examples, channels = build_labelled_examples(
            bundle, self._reports, labelling, settings.monitor, open_fleet(settings.input)
        )
        return fit_classifier(examples, labelling.source, channels, job_count=self._options.job_count)


def _extract_missing_snapshots(reports: Sequence[Report], flights: Iterable[list[Frame]]) -> list[Report]:
    """Return the typed snapshots of `flights` whose aircraft, phase and day have no entry in `reports`."""
    report_keys = {(report.aircraft, report.phase, report.time.date()) for report in reports}
    return [
        snapshot
        for snapshot in extract_snapshots(flights)
        if (snapshot.aircraft, snapshot.phase, snapshot.time.date()) not in report_keys
        and any(engine.type for engine in snapshot.engines)
    ]


def collect_bundles(results: Sequence[TrainingResult], options: TrainingOptions) -> dict[str, Bundle]:
    """Return the bundles of `results` by engine type. If there are none, raise `UserError` for `options`."""
    if bundles := {result.engine_type: result.bundle for result in results if result.bundle}:
        return bundles
    if label_error := next((result.label_error for result in results if result.label_error), None):
        raise UserError(
            f"No bundle was made: there is too little to learn from with "
            f"--labels {options.labelling.source}, because {label_error}"
        )
    raise UserError(
        f"No bundle was made: {options.engine_type or 'a type'} needs {MIN_REPORT_COUNT} reports of "
        "one phase with its engine type, N1, TAT, altitude, Mach and EGT, or frames with those readings "
        f"in which engines run for {MIN_TRAINING_DURATION_S // 60} minutes in all."
    )
