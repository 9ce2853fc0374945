import pytest

from enginewatch.agent.config.settings import load_settings
from enginewatch.errors import UserError


def test_option_overrides_variable_and_variable_overrides_file(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text("[worker]\nport = 1\nstall_s = 1\ngive_up_s = 1\n")
    monkeypatch.setenv("ENGINEWATCH_WORKER_PORT", "2")
    monkeypatch.setenv("ENGINEWATCH_WORKER_STALL_S", "2")
    monkeypatch.setenv("ENGINEWATCH_MODELS", "not a setting, but an option")

    worker = load_settings(config, worker={"port": 3, "stall_s": None}).worker

    assert (worker.port, worker.stall_s, worker.give_up_s) == (3, 2, 1)


@pytest.mark.parametrize(
    ("variable", "expected_pattern"),
    [
        ("ENGINEWATCH_BROKERS", r"ENGINEWATCH_BROKERS\. Did you mean ENGINEWATCH_KAFKA_BROKERS\?"),
        ("ENGINEWATCH_KAFKA_PASWORD", r"PASWORD\. Did you mean ENGINEWATCH_KAFKA_PASSWORD\?"),
        ("ENGINEWATCH_XYZ", r"no variable ENGINEWATCH_XYZ\.$"),
        ("ENGINEWATCH_WORKER_PORT", r"`worker\.port`"),
    ],
)
def test_invalid_variable_error_names_variable_and_omits_value(variable, expected_pattern, monkeypatch):
    monkeypatch.setenv(variable, "hunter2")

    with pytest.raises(UserError, match=expected_pattern) as error_info:
        load_settings()

    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("[kafak]", "kafak"),
        ("[desk]\nkeep = 40", "keep"),
        ("[worker]\nlog_format = 'xml'", "worker.log_format"),
    ],
)
def test_invalid_file_setting_error_names_setting(text, name, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text(text)

    with pytest.raises(UserError, match=f"`{name}`"):
        load_settings(config)
