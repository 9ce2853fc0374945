from enginewatch.agent.report.terminal import print_alerts
from tests.agent.report.builders import make_alert, make_report


def test_print_alerts_lists_worst_first_and_counts_omitted(capsys):
    warnings = [make_alert(f"w{day}", "F-WARM", day=day) for day in range(5)]

    print_alerts(make_report(alerts=[*warnings, make_alert("c", "F-HOT", severity="critical")]), limit=2)

    output = capsys.readouterr().out
    assert output.index("CRITICAL  F-HOT, engine 1") < output.index("WARNING   F-WARM")
    assert "turbine 80%, EGT probe 20%" in output
    assert "Borescope the turbine." in output
    assert "and 4 more" in output


def test_print_alerts_neutralizes_markup_and_escape_codes(capsys):
    print_alerts(make_report(alerts=[make_alert(aircraft="[/red]:fire:\x1b[2J", summary="a\nCRITICAL\x9b")]))

    output = capsys.readouterr().out
    assert "[/red]:fire:?[2J" in output
    assert "a?CRITICAL?" in output


def test_print_alerts_reports_empty_log(capsys):
    print_alerts(make_report())

    assert capsys.readouterr().out == "No alerts.\n"
