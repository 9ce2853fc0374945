import os
import signal
from itertools import chain

import msgspec
import pytest

from enginewatch.agent.batch import parquet_scores, sharding
from enginewatch.agent.batch.replay import ReplayOptions, write_replay
from enginewatch.agent.batch.sharding import run_shards
from enginewatch.agent.config.replay_files import OUTPUT_FILES
from enginewatch.agent.config.settings import Settings, load_settings
from enginewatch.agent.evaluation.alerts import run_backtest
from enginewatch.agent.readers.chunks import build_chunks
from enginewatch.errors import UserError
from tests.support.acars import encode_envelope, make_a320_cruise_text, split_into_blocks
from tests.support.flights import simulate_frames
from tests.support.monitoring import TURBINE, inject_shift, make_healthy_reports

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # as pytest's workers are


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(sharding, "BATCH_LINES", 25)
    monkeypatch.setattr(parquet_scores, "ROW_GROUP_ROW_COUNT", 5000)


@pytest.fixture(scope="module")
def lines():
    """Return five aircraft's reports, with faults, repeats, frames, ACARS blocks and bad lines."""
    histories = [make_healthy_reports(60) for _ in range(5)]
    for number, reports in enumerate(histories):
        inject_shift(reports[30 + number :], TURBINE, size=3.0)
        for report in reports:
            report.aircraft = f"X-{number}"
    lines = list(map(msgspec.json.encode, chain.from_iterable(zip(*histories, strict=True))))
    frames = [*simulate_frames("surge")[0], *simulate_frames(flight=1)[0]]
    blocks = map(encode_envelope, split_into_blocks(make_a320_cruise_text()))
    for index, line in enumerate(
        [*map(msgspec.json.encode, frames), *blocks, b"{", lines[3], b'{"aircraft":"X-1"}']
    ):
        lines.insert(1 + 11 * index, line)
    return [b'{"aircraft":"X-INVALID"}', *lines, b'{"aircraft":"X-INVALID-2"}']


def replay_lines(lines, directory, settings, options):
    directory.mkdir()
    summary = write_replay(build_chunks("file", enumerate(lines, 1)), settings, None, directory, options)
    return summary, {
        name: (directory / name).read_bytes() for name in OUTPUT_FILES if (directory / name).exists()
    }


@pytest.mark.parametrize(
    ("is_summary", "is_parquet", "max_aircraft"), [(False, False, 100), (True, False, 5), (False, True, 100)]
)
def test_replay_writes_same_files_for_any_job_count(lines, tmp_path, is_summary, is_parquet, max_aircraft):
    settings = load_settings({"monitor": {"max_aircraft": max_aircraft}})

    expected, expected_files = replay_lines(
        lines, tmp_path / "1", settings, ReplayOptions(is_summary, is_parquet, job_count=1)
    )
    actual, actual_files = replay_lines(
        lines, tmp_path / "3", settings, ReplayOptions(is_summary, is_parquet, job_count=3)
    )

    assert actual_files == expected_files
    assert actual.counts == expected.counts
    assert actual.report.alerts.count_alerts().total() >= 5
    assert ("too_many_aircraft" in actual.reject_counts) == (max_aircraft == 5)


def test_backtest_is_same_for_any_job_count(lines, tmp_path):
    (path := tmp_path / "input.jsonl").write_bytes(b"\n".join(lines))

    expected, actual = (run_backtest([path], [Settings()], None, job_count) for job_count in (1, 2))

    assert actual == expected
    assert actual.alerts_by_trial[0]


class FailingShard:
    def __init__(self, fail):
        self.fail = fail

    def process_lines(self, lines, indexes):
        self.fail()


def raise_user_error():
    raise UserError("the bundle is damaged")


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (raise_user_error, "the bundle is damaged"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed"),
    ],
)
def test_failure_of_a_shard_is_raised_in_caller(lines, fail, message):
    with pytest.raises(UserError, match=message):
        run_shards(build_chunks("file", enumerate(lines)), FailingShard(fail), Settings(), 2, print)
