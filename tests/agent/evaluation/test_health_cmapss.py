import gzip
from collections import Counter

import numpy as np
import pytest

from enginewatch.errors import UserError


def make_runs(unit_count, seed, dropped_cycle_count=0):
    rng, rows = np.random.default_rng(seed), []
    for unit in range(1, unit_count + 1):
        cycle = np.arange(1, rng.integers(110, 150))
        settings = np.array([(0, 0, 100), (35, 0.84, 100)])[rng.integers(2, size=len(cycle))]
        wear = np.exp((cycle - cycle[-1]) / 40)[:, None] * np.linspace(-4, 4, 21)
        sensors = 500 - 3 * settings[:, :1] + wear + rng.normal(size=wear.shape)
        sensors[:, 0] = 518.67
        rows.append(
            np.column_stack([np.full(len(cycle), unit), cycle, settings, sensors])[
                : len(cycle) - dropped_cycle_count
            ]
        )
    return np.vstack(rows)


@pytest.fixture
def cmapss_directory(tmp_path):
    (cmapss_directory := tmp_path / "cmapss").mkdir()
    np.savetxt(cmapss_directory / "train_FD002.txt.gz", make_runs(10, 0), "%g")
    np.savetxt(
        cmapss_directory / "test_FD002.txt", make_runs(4, 1, dropped_cycle_count=10), "%g", newline="  \r\n"
    )
    return cmapss_directory


@pytest.fixture
def run_evaluation(run_command, tmp_path):
    return lambda cmapss_directory, *options: run_command(
        "evaluate", "health", "--cmapss", cmapss_directory, "--out", tmp_path / "out", *options
    )


def test_cmapss_test_engines_meet_documented_accuracy(shared, run_evaluation, read_result_rows, tmp_path):
    # FD004 is the hardest set: six operating points and two fault modes. `benchmarks.cmapss` has all four.
    for path in (shared / "cmapss").glob("*_FD004.*"):
        (tmp_path / path.name).symlink_to(path)

    run_evaluation(tmp_path, "--no-compare")

    (row,) = read_result_rows("test_engines")
    assert (row["subset"], row["unsafe_called_safe"]) == ("FD004", "0")
    assert float(row["macro_f1"]) >= 0.87
    assert float(row["last_cycle_rmse"]) <= 10.5
    assert 85 <= float(row["interval_covers_pct"]) <= 95


def test_cmapss_predictions_are_causal_and_independent_of_ground_truth(
    cmapss_directory, run_evaluation, tmp_path
):
    output = run_evaluation(cmapss_directory, "--no-compare", "--predictions", tmp_path / "full.csv")
    test = np.loadtxt(cmapss_directory / "test_FD002.txt")
    np.savetxt(cmapss_directory / "test_FD002.txt", test[test[:, 1] <= 70][::-1], "%g")
    (cmapss_directory / "RUL_FD002.txt").write_text("1\n2\n3\n4\n")
    run_evaluation(cmapss_directory, "--no-compare", "--predictions", tmp_path / "truncated.csv")

    full, truncated = ((tmp_path / name).read_text().splitlines() for name in ("full.csv", "truncated.csv"))
    assert "RUL file is missing: FD002" in output
    assert full[0] == "subset,unit,cycle,health,cycles_left"
    assert len(full) == 1 + len(test)
    assert full[1].startswith("FD002,1,1,safe,1")
    assert full[-1].split(",")[3] == "unsafe"
    assert truncated[1:] == [line for line in full[1:] if int(line.split(",")[2]) <= 70]


def test_cmapss_comparison_covers_all_methods_features_and_splits(
    cmapss_directory, run_evaluation, read_result_rows, tmp_path
):
    run_evaluation(cmapss_directory, "--training-rows", 400)

    trial_counts = Counter((row["features"], row["split"]) for row in read_result_rows("metrics"))
    assert trial_counts == {
        (features, split): count
        for features, count in (("raw", 10), ("raw + generated", 10), ("causal", 1))
        for split in ("by engine", "random rows")
    }
    assert len(read_result_rows("generated_features")) == 13
    assert len(read_result_rows("confusion")) == 3 * trial_counts.total()
    assert (tmp_path / "out" / "errors.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("test_FD002.txt", b"1 1 0.5\n", "test_FD002.txt:1: expected 26 "),
        ("test_FD002.txt", b"\n" + b"1 nan " * 13, "test_FD002.txt:2: expected 26 "),
        ("test_FD002.txt", (b"1 " * 26 + b"\n") * 2, "unit 1 has cycle 1 twice"),
        ("test_FD002.txt", b"0 " * 26, "1-based cycle"),
        ("test_FD002.txt", b"", "is empty"),
        ("train_FD002.txt.gz", gzip.compress(b"1 " * 26)[:-9], "is corrupt"),
        ("train_FD002.txt", b"1 " * 26, "is too small"),
        ("train_FD003.txt", b"", "has no test_FD003.txt"),
        ("RUL_FD002.txt", b"7\n", "has 1 lines, for 4 test units"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_cmapss_rejects_invalid_file(cmapss_directory, run_evaluation, name, content, expected_message):
    (cmapss_directory / name).write_bytes(content)

    with pytest.raises(UserError, match=expected_message):
        run_evaluation(cmapss_directory, "--no-compare")


def test_cmapss_rejects_empty_directory_and_overwriting_input(cmapss_directory, run_evaluation, tmp_path):
    with pytest.raises(UserError, match="no C-MAPSS set"):
        run_evaluation(tmp_path)
    with pytest.raises(UserError, match="would be overwritten"):
        run_evaluation(cmapss_directory, "--predictions", cmapss_directory / "test_FD002.txt")
