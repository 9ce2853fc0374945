import msgspec
import pytest

from enginewatch.agent.batch.replay import process_chunks
from enginewatch.agent.batch.sharding import BATCH_LINES
from enginewatch.agent.cli.offline import replay_files
from enginewatch.agent.readers.chunks import Chunk
from enginewatch.errors import UserError
from enginewatch.processors.ingest.validation import Intake
from enginewatch.processors.monitor import Monitor
from enginewatch.processors.runner import Runner
from tests.support.monitoring import (
    TURBINE,
    create_monitor,
    encode_results,
    inject_shift,
    make_healthy_reports,
)


class FailingMonitor(Monitor):
    """Raises on a poison message, after it has updated its state."""

    def step(self, messages):
        result = super().step(messages)
        if any(message.flight == "POISON" for message in messages):
            raise RuntimeError("cannot be scored")
        return result


def test_process_chunks_rejects_only_failing_lines_with_their_locations():
    reports = make_healthy_reports(BATCH_LINES + 80)
    inject_shift(reports[30:], TURBINE)
    reports[900].flight = "POISON"
    lines = [*map(msgspec.json.encode, reports)]
    lines.insert(890, b"{")
    runner = Runner(FailingMonitor(create_monitor().registry), Intake())

    batches = list(process_chunks([Chunk("file", range(1, len(lines) + 1), lines)], runner))

    assert len(batches) == 2
    assert [(reject.source, reject.code) for _, rejects in batches for reject in rejects] == [
        ("file:891", "not_json"),
        ("file:902", "monitor_error"),
    ]
    expected = create_monitor().step(reports[:900] + reports[901:])
    assert encode_results([result for result, _ in batches]) == encode_results([expected])


@pytest.mark.parametrize("scores_format", ["jsonl", "parquet"])
def test_replay_of_empty_input_writes_new_results_but_keeps_earlier_ones(tmp_path, scores_format):
    (input_path := tmp_path / "empty.jsonl").touch()
    replay_files([input_path], tmp_path / "out", scores_format=scores_format)
    scores_path = tmp_path / "out" / f"scores.{scores_format}"
    assert scores_path.exists()
    scores_path.write_text("earlier")

    with pytest.raises(UserError, match="no message"):
        replay_files([input_path], tmp_path / "out", scores_format=scores_format)

    assert scores_path.read_text() == "earlier"
