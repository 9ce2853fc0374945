import pytest


@pytest.fixture
def render_page(tmp_path):
    """Return a function that renders a report as HTML text."""

    def render_report(report, message_counts=None, reject_counts=None):
        for name in ("scores.jsonl", "alerts.jsonl"):
            (tmp_path / name).touch()
        report.write_html(
            tmp_path / "report.html", tmp_path / "scores.jsonl", message_counts or {}, reject_counts or {}
        )
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render_report
