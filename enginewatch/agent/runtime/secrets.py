"""Reads a secret that is configured either inline or as a file path."""

from pathlib import Path

from enginewatch.errors import UserError


def read_secret(value: str | None, path: str | None) -> str | None:
    """Return the text of the file at `path` without its trailing newline, or `value` if `path` is unset."""
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n") if path else value
    except UnicodeDecodeError:
        raise UserError(f"The secret in {path} is not UTF-8 text") from None
