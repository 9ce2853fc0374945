"""CPU time of `replay` and `train` against release 0.1.0, and wall time of `replay` on one core and on all.

    python -m benchmarks.commands.release RECORDINGS_DIRECTORY [NAME...] [--inputs DIR]

RECORDINGS_DIRECTORY has DASHlink flights. Only the comparisons whose name contains a NAME are run. The
release comes from this repository's history, and runs in the same environment.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands.table import CSV, REPORTS, ensure_input_file
from benchmarks.commands.usage import ResourceUsage, measure_usage
from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.readers.files import read_chunks

RELEASE_COMMIT = "78045d9"
PROJECT_DIRECTORY = Path(__file__).parents[2]
CSV_REPORT_COUNT, FLEET_REPORT_COUNT = 300_000, 500_000
TRAINING_REPORT_COUNTS = (1000, 100_000)


def extract_release(directory: Path) -> Path:
    """Write the released package into `directory`, and return that."""
    archive_path = directory / "release.tar"
    subprocess.run(
        ["git", "archive", "--output", archive_path, RELEASE_COMMIT, "enginewatch"],
        cwd=PROJECT_DIRECTORY,
        check=True,
    )
    shutil.unpack_archive(archive_path, directory)
    return directory


def has_valid_clock(path: Path) -> bool:
    """Return whether the flight at `path` has a start time. The release cannot read one that has none."""
    notes: list[str] = []
    next(read_chunks([path], InputSettings(), on_note=notes.append))
    return not notes


def compare_commands(
    recordings: Sequence[Path], names: Sequence[str], input_directory: Path, scratch: Path
) -> None:
    """Print the comparisons that match `names`. Inputs are cached in `input_directory`."""
    release_directory, output_directory = extract_release(scratch), scratch / "out"

    def measure(source_directory: Path, *arguments: object, prefix: Sequence[object] = ()) -> ResourceUsage:
        shutil.rmtree(output_directory, ignore_errors=True)
        python = ["env", f"PYTHONPATH={source_directory}", *prefix, sys.executable, "-P"]
        return measure_usage([*python, "-m", "enginewatch", *arguments, "--out", output_directory])

    def compare(name: str, arguments: Sequence[object], variants: Sequence[Sequence[str]] = ((),)) -> None:
        released_s = measure(release_directory, *arguments).cpu_s
        for options in variants:
            current_s = measure(PROJECT_DIRECTORY, *arguments, *options).cpu_s
            times = f"{released_s:.1f} CPU s, now {current_s:.1f}: {released_s / current_s:.1f} times"
            print(f"{' '.join([name, *options])}: {times}", flush=True)

    def is_selected(name: str) -> bool:
        return not names or any(each in name for each in names)

    for directory in (release_directory, PROJECT_DIRECTORY):  # compiles the bytecode and any missing kernel
        measure(directory, "replay", ensure_input_file(input_directory, CSV, CSV.small_size))
    if is_selected("replay of recordings"):
        paths = list(filter(has_valid_clock, recordings))
        compare(f"replay of {len(paths)} recordings", ["replay", *paths], [(), ("--scores", "summary")])
    if is_selected(name := f"replay of {CSV_REPORT_COUNT:,} CSV reports"):
        compare(name, ["replay", ensure_input_file(input_directory, CSV, CSV_REPORT_COUNT)])
    for report_count in TRAINING_REPORT_COUNTS:
        if is_selected(name := f"train on {report_count:,} reports"):
            compare(name, ["train", ensure_input_file(input_directory, REPORTS, report_count)])
    if is_selected(name := f"cores: replay of {FLEET_REPORT_COUNT:,} reports"):
        path, cores = ensure_input_file(input_directory, REPORTS, FLEET_REPORT_COUNT), os.sched_getaffinity(0)
        one_s = measure(PROJECT_DIRECTORY, "replay", path, prefix=["taskset", "-c", min(cores)]).wall_s
        all_s = measure(PROJECT_DIRECTORY, "replay", path).wall_s
        print(f"{name}: {one_s:.1f} s on one, {all_s:.1f} s on {len(cores)}: {all_s / one_s:.2f}")


def main() -> None:
    """Run the benchmark with the command-line arguments."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path, metavar="RECORDINGS_DIRECTORY")
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--inputs", type=Path, metavar="DIR", help="cache the inputs in this directory")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        compare_commands(
            sorted(options.recordings.rglob("*.mat")), options.names, options.inputs or scratch, scratch
        )


if __name__ == "__main__":
    main()
