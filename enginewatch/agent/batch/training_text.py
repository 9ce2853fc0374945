"""Formats training results as the text that `train` prints."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from math import isnan

import numpy as np

from enginewatch.agent.batch.training import TrainingResult
from enginewatch.agent.presentation.formatting import format_count
from enginewatch.models.baseline.physical import unscale_conditions
from enginewatch.models.baseline.selection import MIN_REPORT_COUNT
from enginewatch.models.bundle import UNTYPED, Baseline
from enginewatch.models.health.model import Classifier
from enginewatch.models.hypotheses import get_typical_k
from enginewatch.models.noise import complete_noise
from enginewatch.models.physics.gas_path import TRENDED_CHANNELS, get_units_per_pct
from enginewatch.models.transient import MIN_TRAINING_DURATION_S, FlightBaseline
from enginewatch.processors.health.records import CLASSIFIER_CHANNEL_NAMES
from enginewatch.processors.schema.finding_codes import ConfirmedFinding
from enginewatch.processors.schema.unwatched import get_reading_label
from enginewatch.processors.training.findings import FindingsResult, UnusedFinding

CHANNEL_HEADINGS = tuple(f"{c.label.split()[0]} {'°C' if c.typical_k else '%'}" for c in TRENDED_CHANNELS)
RECOMMENDED_REPORT_COUNT, RECOMMENDED_AIRCRAFT_COUNT = 500, 5
MAX_LISTED_FINDING_COUNT = 20  # for each reason


def format_training_result(result: TrainingResult) -> Iterator[str]:
    """Yield the lines that describe each model in `result`, or the reason for its absence."""
    yield result.engine_type
    for phase, report_count in result.report_counts.items():
        if phase in result.baselines:
            yield from _format_baseline(phase, result.baselines[phase])
        else:
            yield f"  {phase}: too little data, {report_count} reports of the {MIN_REPORT_COUNT} needed"
    if result.findings.findings:
        yield from _format_findings(result.findings, result.baselines.get("cruise"))
    if result.label_error:
        yield f"  no bundle: the labels cannot train a health classifier, because {result.label_error}"
    if result.bundle and result.baselines:
        yield from _format_classifier(result.bundle.classifier)
    if result.bundle and result.bundle.flight:
        yield from _format_flight_baseline(result.engine_type, result.bundle.flight)
    elif result.running_time_s is not None:
        yield (
            f"  whole flights: too little data, {result.running_time_s} s of running "
            f"of the {MIN_TRAINING_DURATION_S} needed"
        )


def _format_baseline(phase: str, baseline: Baseline) -> Iterator[str]:
    summary, noise = baseline.summary, baseline.noise
    yield (
        f"  {phase}: {summary['reports']:,.0f} reports of {summary['engines']:.0f} engines on "
        f"{summary['aircraft']:.0f} aircraft, {summary['from']} to {summary['to']}"
    )
    if (
        float(summary["reports"]) < RECOMMENDED_REPORT_COUNT
        or float(summary["aircraft"]) < RECOMMENDED_AIRCRAFT_COUNT
    ):
        yield (
            f"    Little data: train again at {RECOMMENDED_REPORT_COUNT} reports "
            f"from {RECOMMENDED_AIRCRAFT_COUNT} aircraft."
        )
    count, units_per_pct = len(noise.own), get_units_per_pct(get_typical_k(baseline))
    yield f"    {'mean error, held out':<24}" + "".join(
        f"{heading:>8}" for heading in CHANNEL_HEADINGS[:count]
    )
    for method, errors in baseline.held_out_errors.items():
        yield _format_row(method, errors) + ("  <- chosen" if method == summary["chosen"] else "")
    is_predicted = [value is not None for value in baseline.pct_per_tat_c]
    wear_pct = 100 * noise.wear_pct_per_day * complete_noise(noise).wear_direction[:count]
    for label, values_pct in (
        ("noise of one engine", np.sqrt(np.diag(noise.own))),
        ("noise shared by sisters", np.sqrt(np.diag(noise.common))),
        ("wear in 100 days", wear_pct),
        (f"median of {noise.wash_count} washes", np.array(noise.wash_pct)),
    ):
        if len(values_pct):
            yield _format_row(
                label, np.where(is_predicted, values_pct * units_per_pct[:count], np.nan).tolist()
            )
    n1, tat, altitude, mach = unscale_conditions(np.array([baseline.lowest, baseline.highest]))
    power = "corrected N1" if baseline.power_setting == "n1_pct" else "equivalent N1"
    yield (
        f"    valid for {power} {n1[0]:.0f} to {n1[1]:.0f}%, TAT {tat[0]:.0f} to {tat[1]:.0f} °C, "
        f"Mach {mach[0]:.2f} to {mach[1]:.2f}, about {altitude[1]:,.0f} to {altitude[0]:,.0f} ft"
    )


def _format_findings(result: FindingsResult, baseline: Baseline | None) -> Iterator[str]:
    yield f"  findings: {len(result.findings) - len(result.unused):,} of {len(result.findings):,} used"
    units_per_pct = get_units_per_pct(get_typical_k(baseline))
    for name, learned in result.learned.items():
        if not (learned.finding_count or result.refuted_counts[name]):
            continue
        yield (
            f"    {name}: {learned.finding_count:,} confirmed, "
            f"{result.refuted_counts[name]:,} no fault found; prior × {learned.prior_factor:.2f}"
        )
        for index, signature in enumerate(learned.signatures):
            values = np.array(signature.signature_pct) * units_per_pct
            resemblance = result.fits[name].signature_resemblances[index]
            comparison = {name: "close to its default", None: "unlike any default"}.get(
                resemblance, f"like the default of {resemblance}, so check the coding"
            )
            yield f"      signature of {signature.finding_count:,} findings, {comparison}:"
            yield "        " + ", ".join(
                f"{heading} {value:+.2f}"
                for heading, value in zip(CHANNEL_HEADINGS, values, strict=True)
                if value
            )
    yield from format_unused_findings(result.unused, "    ")


def format_unused_findings(unused: Sequence[UnusedFinding], indent: str = "") -> Iterator[str]:
    """Yield each reason of `unused`, followed by its findings. Each line starts with `indent`."""
    findings_by_reason: defaultdict[str, list[ConfirmedFinding]] = defaultdict(list)
    for finding, reason in unused:
        findings_by_reason[reason].append(finding)
    for reason, findings in findings_by_reason.items():
        yield f"{indent}{format_count(len(findings), 'finding')} not used: {reason}"
        for finding in findings[:MAX_LISTED_FINDING_COUNT]:
            engine = (
                f" engine {finding.position or finding.serial}" if finding.position or finding.serial else ""
            )
            yield f"{indent}  {finding.aircraft}{engine}, {finding.time:%Y-%m-%d}, {finding.component}"
        if len(findings) > MAX_LISTED_FINDING_COUNT:
            yield f"{indent}  and {len(findings) - MAX_LISTED_FINDING_COUNT:,} more"


def _format_flight_baseline(engine_type: str, baseline: FlightBaseline) -> Iterator[str]:
    summary = baseline.summary
    yield (
        f"  whole flights: {summary['flights']:.0f} of {summary['aircraft']:.0f} aircraft, "
        f"{summary['engine_hours']} engine hours"
    )
    yield f"    {'RMS error':<24}  EGT °C  fuel %    N2 %  ({summary['held_out']} held out)"
    for label, errors in baseline.held_out_errors.items():
        yield _format_row(label, errors)
    if baseline.sister_prior:
        yield "    A new aircraft of this type starts from the differences between these sister engines."
    if engine_type == UNTYPED:
        yield "    No type is named: the model assumes one type, and applies only to engines without a type."


def _format_row(label: str, errors: Sequence[float | None]) -> str:
    cells = (f"{error:8.2f}" if error is not None and not isnan(error) else f"{'-':>8}" for error in errors)
    return f"    {label:<24}{''.join(cells)}"


def _format_classifier(classifier: Classifier | None) -> Iterator[str]:
    if classifier is None:
        yield "  no health classifier: it needs a cruise baseline for EGT, fuel flow and N2"
        return
    summary = classifier.summary
    source = "simulated engines"
    if classifier.labels != "simulated":
        source = f"{summary['engines']:.0f} engines, labelled by {classifier.labels}"
    yield (
        f"  health classifier: trained on {source}, held-out macro F1 {summary['held_out_macro_f1']}, "
        f"unsafe called safe {summary['held_out_unsafe_called_safe']:.0f}"
    )
    labels = map(get_reading_label, compress(CLASSIFIER_CHANNEL_NAMES, classifier.channels))
    yield f"    It reads {', '.join(labels)}."
