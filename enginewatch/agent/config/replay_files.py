"""The files in the output directory of `replay`, which `console`, `plan` and `reliability` also read."""

from pathlib import Path

from msgspec import structs

lazy from enginewatch.agent.config.settings import Settings

SCORES_FILE = "scores.jsonl"
PARQUET_SCORES_FILE = "scores.parquet"
ALERTS_FILE = "alerts.jsonl"
REJECTS_FILE = "rejects.jsonl"
REPORT_FILE = "report.html"
OUTPUT_FILES = (SCORES_FILE, PARQUET_SCORES_FILE, ALERTS_FILE, REJECTS_FILE, REPORT_FILE)
FLEET_FILE = "replayed-fleet.toml"  # a copy of the replay's fleet file, if it had one


def save_replayed_fleet(settings: Settings, output_directory: Path) -> None:
    """Copy the fleet file of `settings` into `output_directory`, or else delete an earlier replay's copy."""
    copy_path = output_directory / FLEET_FILE
    if settings.input.fleet:
        copy_path.write_bytes(Path(settings.input.fleet).read_bytes())
    else:
        copy_path.unlink(missing_ok=True)


def apply_replayed_fleet(settings: Settings, output_directory: Path) -> Settings:
    """Return `settings` with the fleet file of the replay in `output_directory`, unless they name one."""
    if settings.input.fleet or not (copy_path := output_directory / FLEET_FILE).is_file():
        return settings
    return structs.replace(settings, input=structs.replace(settings.input, fleet=str(copy_path)))
