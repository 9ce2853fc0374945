"""The public Python API, compared with the command line."""

import gc
import json
import subprocess
import sys
from datetime import timedelta

import msgspec
import numpy as np
import pytest
lazy import pandas as pd

import enginewatch
from enginewatch.agent.cli import offline
from tests.support.monitoring import TURBINE, inject_shift, make_healthy_reports

encode_lines = msgspec.json.Encoder().encode_lines


@pytest.fixture(scope="module")
def reports():
    reports = make_healthy_reports(60)
    inject_shift(reports[40:], TURBINE)
    return reports


@pytest.fixture(scope="module")
def replay_directory(reports, tmp_path_factory):
    """A directory with `reports` as input.jsonl, and the output of the `replay` command for them."""
    directory = tmp_path_factory.mktemp("replay")
    (directory / "input.jsonl").write_bytes(encode_lines(reports))
    offline.replay_files([directory / "input.jsonl"], directory)
    return directory


def list_table_rows(reports):
    """Return one row per engine of `reports`, with the messages' field names."""
    messages = msgspec.to_builtins(reports)
    return [
        {name: value for name, value in (message | engine).items() if name != "engines"}
        for message in messages
        for engine in message["engines"]
    ]


def test_import_and_dir_load_no_dependencies():
    program = "import sys, enginewatch; print(*dir(enginewatch)); print(*sys.modules)"

    names, modules = map(
        str.split, subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    )

    assert set(enginewatch.__all__) <= set(names)
    assert not {"msgspec", "numba", "numpy", "pandas"} & set(modules)


def test_all_exported_names_resolve():
    assert [getattr(enginewatch, name).__name__ for name in enginewatch.__all__] == enginewatch.__all__


@pytest.mark.parametrize(
    "convert",
    [
        lambda report: report,
        msgspec.to_builtins,
        msgspec.json.encode,
        lambda report: json.dumps(msgspec.to_builtins(report), indent=1),
    ],
    ids=["objects", "dicts", "bytes", "text"],
)
def test_monitor_output_equals_command_output(convert, reports, replay_directory):
    result = enginewatch.Monitor().process(map(convert, reports))

    assert encode_lines(result.scores) == (replay_directory / "scores.jsonl").read_bytes()
    assert encode_lines(result.alerts) == (replay_directory / "alerts.jsonl").read_bytes() != b""


def test_restored_monitor_continues_with_identical_output(reports):
    monitor, restored = enginewatch.Monitor(), enginewatch.Monitor()
    monitor.process(reports[:41])
    restored.process(reports)

    restored.restore(monitor.save())
    for invalid_state in (monitor.save()[:-1], b"{}", msgspec.msgpack.encode({"X-TEST": b"damaged"})):
        with pytest.raises(enginewatch.UserError):
            restored.restore(invalid_state)

    actual = [score for report in reports[41:] for score in restored.process(report).scores]
    assert encode_lines(actual) == encode_lines(monitor.process(reports[41:]).scores)


def test_monitor_rejects_invalid_messages_and_scores_the_others(reports):
    valid = msgspec.to_builtins(reports[0]) | {"mach": np.float32(0.75)}
    naive_time = msgspec.structs.replace(reports[1], time=reports[1].time.replace(tzinfo=None))

    result = enginewatch.Monitor().process([b"{", naive_time, valid, {"aircraft": object()}, None])

    assert [(reject.source, reject.code) for reject in result.rejects] == [
        ("messages:0", "not_json"),
        ("messages:1", "invalid"),
        ("messages:3", "unreadable_row"),
        ("messages:4", "invalid"),
    ]
    assert [score.time for score in result.scores] == [reports[0].time] * 2


def test_monitor_applies_config_and_fleet_without_modifying_messages(reports, tmp_path):
    (tmp_path / "fleet.toml").write_text('[aircraft.X-NEW]\naliases = ["X-TEST"]\n')
    config = {"monitor": {"types": {"CFM56-5B": {"limits": {"n1_pct": 50}}}}}

    result = enginewatch.Monitor(config=config, fleet=tmp_path / "fleet.toml").process(reports[0])

    assert {(alert.aircraft, alert.kind) for alert in result.alerts} == {("X-NEW", "exceedance")}
    assert (reports[0].aircraft, list(config)) == ("X-TEST", ["monitor"])


def test_read_messages_returns_distinct_messages_and_prints_nothing(reports, tmp_path, capfd):
    event = enginewatch.MaintenanceEvent(maintenance="wash", aircraft="X-TEST", time=reports[1].time)
    (tmp_path / "a.jsonl").write_bytes(encode_lines([*reports[:2], reports[1], event]) + b"{\n")
    (tmp_path / "b.csv").write_text("tail,time,phase,EGT 1,unused\nX-B,2025-04-01 10:00,cruise,600,x\n")
    rejects = []

    messages = enginewatch.read_messages(str(tmp_path), on_reject=rejects.append)

    assert messages[:3] == [*reports[:2], event]
    assert [message.aircraft for message in messages[3:]] == ["X-B"]
    assert [reject.source for reject in rejects] == [f"{tmp_path / 'a.jsonl'}:5"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("source", "options", "expected_text"),
    [
        ("absent.csv", {}, "absent.csv"),
        ([b"{"], {}, "messages:0"),
        ([], {}, "reports"),
        ([], {"baseline": "mlp"}, "mlp"),
    ],
)
def test_train_bundles_raises_user_error_for_unusable_input(source, options, expected_text):
    with pytest.raises(enginewatch.UserError, match=expected_text):
        enginewatch.train_bundles(source, **options)


def test_train_bundles_equals_command_and_has_no_side_effects(tmp_path, capfd, monkeypatch):
    history = [
        report
        for seed in range(4)
        for report in make_healthy_reports(60, seed=seed, aircraft=f"X-{seed}", engine_type="XYZ")
    ]
    for report in history:
        for engine in report.engines:
            engine.n2_pct = None  # skips the classifier, which takes several seconds to train
    (tmp_path / "input.jsonl").write_bytes(encode_lines(history))
    gc_calls = []
    monkeypatch.setattr(gc, "set_threshold", gc_calls.append)

    bundles = enginewatch.train_bundles(history, baseline="physical")
    (bundle_directory,) = enginewatch.save_bundles(bundles, tmp_path / "api")
    models = [
        enginewatch.Monitor(models).process(history[0]).scores[0].model
        for models in (bundles, tmp_path / "api")
    ]

    assert (gc_calls, capfd.readouterr()) == ([], ("", ""))
    assert models == [bundles["XYZ"].name] * 2
    offline.train_models([tmp_path / "input.jsonl"], tmp_path / "cli", baseline="physical")
    assert (bundle_directory / "bundle.json").read_bytes() == (tmp_path / "cli/XYZ/bundle.json").read_bytes()


def test_replay_dataframes_equal_command_output(replay_directory):
    result = enginewatch.replay(replay_directory / "input.jsonl")

    for name, columns in (("scores", ["egt_trend_c", "position", "health"]), ("alerts", ["id", "severity"])):
        expected = pd.DataFrame(
            map(json.loads, (replay_directory / f"{name}.jsonl").read_text().splitlines())
        )
        actual = getattr(result, name)
        pd.testing.assert_frame_equal(actual[columns], expected[columns], check_exact=True)
        assert list(actual["time"]) == list(pd.to_datetime(expected["time"]))
    assert result.alerts["causes"][0][0]["cause"] == "turbine"


@pytest.mark.parametrize("layout", ["field_names", "table_names", "time_index", "nested"])
def test_replay_of_dataframe_equals_replay_of_messages(layout, reports, capfd):
    table = pd.DataFrame(msgspec.to_builtins(reports) if layout == "nested" else list_table_rows(reports))
    table["time"] = pd.to_datetime(table["time"]).dt.tz_convert("Asia/Tokyo")
    if layout == "table_names":
        table = table.rename(columns={"aircraft": "Tail", "serial": "ESN", "egt_c": "EGT"}).assign(unused=1)
    elif layout == "time_index":
        table = table.set_index("time").rename_axis(None)

    actual, expected = enginewatch.replay(table), enginewatch.replay(reports)

    pd.testing.assert_frame_equal(actual.scores, expected.scores)
    assert list(actual.alerts["id"]) == list(expected.alerts["id"])
    assert capfd.readouterr() == ("", "")


def test_replay_reports_dataframe_errors_by_row_index(reports):
    table = pd.DataFrame(list_table_rows(reports[:3])).astype({"egt_c": object})
    table.loc[4, "egt_c"] = "hot"

    assert list(enginewatch.replay(table).rejects["source"]) == ["DataFrame:4"]
    with pytest.raises(enginewatch.UserError, match=r"^DataFrame: "):
        enginewatch.replay(table.drop(columns="time"))


def test_replay_dtypes_do_not_depend_on_content(reports):
    empty, result = enginewatch.replay([]), enginewatch.replay([*reports, b"{"])

    for name in ("scores", "alerts", "rejects"):
        pd.testing.assert_frame_equal(getattr(empty, name), getattr(result, name).iloc[:0])
    assert empty.scores.dtypes[["time", "position", "egt_c", "serial"]].map(str).tolist() == [
        "datetime64[us, UTC]",
        "int64",
        "float64",
        "str",
    ]


def test_replay_returns_one_row_per_frame_sample(reports):
    start = reports[0].time
    engine = enginewatch.FrameEngine(1, egt_c=[600.0, None, 602.0])

    scores = enginewatch.replay(
        enginewatch.Frame(aircraft="X-TEST", time=start, rate_hz=2, engines=[engine])
    ).scores

    assert list(scores["time"]) == [start + timedelta(seconds=index / 2) for index in range(3)]
    np.testing.assert_array_equal(scores["egt_c"], [600.0, np.nan, 602.0])
    assert set(scores["kind"]) == {"sample"}


def test_monitor_rejects_dataframe_with_type_error():
    with pytest.raises(TypeError, match="read_messages"):
        enginewatch.Monitor().process(pd.DataFrame({"aircraft": ["X-TEST"]}))
