"""Resource usage of every command and Python call, on a small input, a typical one and ten times that.

    python -m benchmarks.commands.table [NAME...] [--inputs DIR]

Only rows whose command and input contain every NAME are run, as in `replay acars`. Each cell is one run, with
the kernels already compiled. The broker's CPU time is not counted.
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.commands import api_calls, inputs
from benchmarks.commands.usage import ResourceUsage, measure_usage
from tests.support.broker import Broker, KafkaUnavailableError
from tests.support.deployment import ENGINEWATCH_COMMAND

HEADER = """\
Each cell is CPU seconds / wall seconds / peak MB. The rate is that of the largest input, start-up included.
The last column excludes start-up: it is the marginal CPU time per item between the two larger inputs.

| Command | Input | Sizes | Small | Typical | Ten times | Per CPU second | Marginal µs |
|---|---|---|---|---|---|---|---|"""


class InputSpec(NamedTuple):
    """An input's name, its sizes, and the function that writes it. `typical_size` is 0 for a single size."""

    name: str
    small_size: int
    typical_size: int
    file_name: str = ""
    write_file: Callable[[Path, int], None] | None = None

    @property
    def sizes(self) -> list[int]:
        """The sizes to measure."""
        return (
            [self.small_size, self.typical_size, 10 * self.typical_size]
            if self.typical_size
            else [self.small_size]
        )


REPORTS = InputSpec("JSON reports", 1000, 10_000, "reports.jsonl", inputs.write_json_reports)
WORN_FLEET = InputSpec(
    "JSON reports of worn engines", 1000, 10_000, "worn.jsonl", inputs.write_worn_fleet_reports
)
CSV = InputSpec("CSV reports", 1000, 10_000, "history.csv", inputs.write_csv_history)
EXCEL = InputSpec("Excel reports", 200, 2000, "history.xlsx", inputs.write_excel_history)
ACARS = InputSpec("ACARS blocks", 1000, 10_000, "acars.jsonl", inputs.write_acars_blocks)
FRAMES = InputSpec("JSON frames of 60 samples", 100, 1000, "frames.jsonl", inputs.write_json_frames)
RECORDER = InputSpec("recorder CSV rows", 1000, 10_000, "recorder.csv", inputs.write_recorder_csv)
EDGE_CASE_INPUTS = (
    InputSpec("gzipped reports", 1000, 10_000, "reports.jsonl.gz", inputs.write_gzipped_reports),
    InputSpec(
        "reports of one aircraft", 1000, 10_000, "one-aircraft.jsonl", inputs.write_single_aircraft_reports
    ),
    InputSpec(
        "aircraft with one report", 1000, 10_000, "one-each.jsonl", inputs.write_one_report_per_aircraft
    ),
    InputSpec("lines, 90% rejects", 1000, 10_000, "rejects.jsonl", inputs.write_mostly_invalid_lines),
    InputSpec("radio lines, 2% engine reports", 1000, 20_000, "radio.jsonl", inputs.write_radio_traffic),
    InputSpec(
        "frames of 300 samples, four engines, 16 Hz", 20, 100, "fast.jsonl", inputs.write_high_rate_frames
    ),
    InputSpec("frames of one sample", 1000, 5000, "samples.jsonl", inputs.write_single_sample_frames),
)
ONE_FLIGHT = FRAMES._replace(typical_size=0)
NO_INPUT = InputSpec("", 0, 0)

# Maps each command to its arguments and its benchmark inputs.
COMMANDS: dict[str, tuple[str, Sequence[InputSpec]]] = {
    "--help": ("", [NO_INPUT]),
    "demo": ("--out {out}", [NO_INPUT]),
    "decode": ("{file}", [REPORTS, CSV, EXCEL, ACARS, FRAMES, RECORDER]),
    "check": ("{file}", [REPORTS, ACARS, FRAMES]),
    "replay": ("{file} --out {out}", [REPORTS, CSV, EXCEL, ACARS, FRAMES, RECORDER, *EDGE_CASE_INPUTS]),
    "replay --scores summary": ("{file} --out {out}", [FRAMES]),
    "replay --format parquet": ("{file} --out {out}", [REPORTS, FRAMES]),
    "plan": ("{replay_output} --out {out}", [REPORTS]),
    "reliability": ("{replay_output} --out {out}", [REPORTS]),
    "publish": ("{file} --brokers {brokers}", [REPORTS, ACARS, FRAMES]),
    "train": ("{file} --out {out}", [REPORTS, FRAMES]),
    "evaluate alerts": ("{file} --events {file.parent}/truth.csv --out {out}", [REPORTS]),
    "evaluate baseline": ("{file} --out {out}", [REPORTS]),
    "evaluate health": ("{file} --out {out}", [WORN_FLEET]),
    "simulate fleet": ("--aircraft {size} --out {out}", [InputSpec("aircraft for 120 days", 1, 50)]),
    "simulate missions": ("--aircraft {size} --out {out}", [InputSpec("flights", 1, 10)]),
    "simulate train": ("{file} --steps 200 --out {out}", [FRAMES]),
    "simulate flight": ("{file} --models {simulator}", [FRAMES]),
    "simulate fill": ("{file} --models {simulator}", [FRAMES]),
    "simulate export": ("{file} --models {simulator} --out {out}", [ONE_FLIGHT]),
    "simulate compare": (
        "{file} --models {simulator} --engine average --engine average --out {out}",
        [ONE_FLIGHT],
    ),
    "simulate sweep": ("{file} --models {simulator} --out {out}", [ONE_FLIGHT]),
    # The keys of `api_calls.CALLS`:
    "replay(path)": ("{file}", [REPORTS, FRAMES]),
    "replay(dataframe)": ("{file}", [CSV]),
    "read_messages(path)": ("{file}", [REPORTS, FRAMES]),
    "train_bundles(path)": ("{file}", [REPORTS]),
    "Monitor.process(message)": ("{file}", [REPORTS._replace(small_size=100, typical_size=500)]),
    "Monitor.process(messages), save(), restore()": ("{file}", [REPORTS]),
}


def ensure_input_file(input_directory: Path, spec: InputSpec, size: int) -> Path:
    """Return the path of `spec` at `size` in `input_directory`, and write the file if it is missing."""
    path = input_directory / f"{spec.file_name}-{size}" / spec.file_name
    if spec.write_file and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        spec.write_file(path, size)
    return path


def format_table_row(command: str, spec: InputSpec, usages: Sequence[ResourceUsage]) -> str:
    """Return the Markdown row of `command` on `spec`, with one of `usages` for each size."""
    cells = [f"{usage.cpu_s:.2f} / {usage.wall_s:.2f} / {usage.peak_memory_mb:,.0f}" for usage in usages]
    if not spec.typical_size:
        return f"| `{command}` | | | {cells[0]} | | | | |"
    marginal_us = 1e6 * (usages[2].cpu_s - usages[1].cpu_s) / (9 * spec.typical_size)
    sizes = "; ".join(f"{size:,}" for size in spec.sizes)
    rates = f"{spec.sizes[2] / usages[2].cpu_s:,.0f} | {marginal_us:,.1f}"
    return f"| `{command}` | {spec.name} | {sizes} | {' | '.join(cells)} | {rates} |"


def time_commands(
    names: Sequence[str],
    input_directory: Path,
    scratch_directory: Path,
    get_broker_address: Callable[[], str],
) -> None:
    """Print a row for each command and input that matches all of `names`.

    Inputs are cached in `input_directory`, and outputs go to `scratch_directory`. `get_broker_address` is
    called only for commands that need Kafka.
    """

    @cache
    def train_simulator() -> Path:
        flights_path = ensure_input_file(input_directory, FRAMES, FRAMES.typical_size)
        output_directory = scratch_directory / "simulator"
        arguments = ["simulate", "train", flights_path, "--steps", 200, "--out", output_directory]
        measure_usage([*ENGINEWATCH_COMMAND, *arguments])
        return output_directory

    @cache
    def replay_input(path: Path) -> Path:
        output_directory = scratch_directory / path.parent.name
        measure_usage([*ENGINEWATCH_COMMAND, "replay", path, "--out", output_directory])
        return output_directory

    def measure_command(command: str, spec: InputSpec, size: int) -> ResourceUsage:
        arguments, output_directory = COMMANDS[command][0], scratch_directory / "out"
        path = ensure_input_file(input_directory, spec, size)
        if command in api_calls.CALLS:
            return measure_usage([sys.executable, api_calls.__file__, command, path])
        values: dict[str, object] = {"file": path, "size": size, "out": output_directory}
        values["replay_output"] = replay_input(path) if "{replay_output}" in arguments else None
        values["brokers"] = get_broker_address() if "{brokers}" in arguments else None
        values["simulator"] = train_simulator() if "{simulator}" in arguments else None
        # Delete earlier output first, so that the deletion is not timed.
        shutil.rmtree(output_directory, ignore_errors=True)
        argv = [token.format(**values) for token in f"{command} {arguments}".split()]
        return measure_usage([*ENGINEWATCH_COMMAND, *argv])

    print(HEADER, flush=True)
    for command, (_, specs) in COMMANDS.items():
        selected_specs = [
            spec for spec in specs if all(name.lower() in f"{command} {spec.name}".lower() for name in names)
        ]
        try:
            if selected_specs:  # Run once to populate the kernel cache.
                measure_command(command, selected_specs[0], selected_specs[0].small_size)
        except KafkaUnavailableError as error:
            print(f"`{command}` is skipped: {error}", file=sys.stderr)
            continue
        for spec in selected_specs:
            usages = [measure_command(command, spec, size) for size in spec.sizes]
            print(format_table_row(command, spec, usages), flush=True)


def main(arguments: Sequence[str] = ()) -> None:
    """Run the benchmark with the command-line `arguments`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--inputs", type=Path, metavar="DIR", help="cache the inputs in this directory")
    options = parser.parse_args(arguments)
    with ExitStack() as stack:
        scratch_directory = Path(stack.enter_context(TemporaryDirectory()))

        @cache
        def get_broker_address() -> str:
            return stack.enter_context(Broker(stack.enter_context(TemporaryDirectory()))).address

        time_commands(
            options.names, options.inputs or scratch_directory, scratch_directory, get_broker_address
        )


if __name__ == "__main__":
    main(sys.argv[1:])
