import pytest

from enginewatch.agent.batch.pacing import throttle_lines


@pytest.mark.parametrize("lines_per_second", [0.5, 250])
def test_throttle_lines_keeps_order_and_limits_rate(lines_per_second, monkeypatch):
    lines, sleeps_s = [b"%d" % number for number in range(110)], []
    monkeypatch.setattr("time.sleep", sleeps_s.append)

    actual_lines = [line for batch in throttle_lines(lines, lines_per_second) for line in batch]

    assert actual_lines == lines
    assert sum(sleeps_s) == pytest.approx(len(lines) / lines_per_second)
    assert max(sleeps_s) == pytest.approx(max(0.1, 1 / lines_per_second))
