"""Runs files through the readers, as the `decode` command does."""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from enginewatch.agent.config.input import InputSettings
from enginewatch.agent.readers.config_files import open_fleet, open_layouts
from enginewatch.agent.readers.deduplication import Deduplicator
from enginewatch.agent.readers.files import read_chunks


class DecodeResult(NamedTuple):
    """The messages, rejects and outcome counts that `decode_files` returns."""

    messages: list[dict]
    rejects: list
    counts: Counter


def decode_files(*paths, **files):
    """Decode `paths`. `files` sets the `fleet`, `mapping` and `layouts` input settings."""
    settings = InputSettings(**{name: str(path) for name, path in files.items()})
    rejects = []
    deduplicator = Deduplicator(open_fleet(settings), open_layouts(settings), rejects.append)
    messages = [
        json.loads(line)
        for lines in deduplicator.deduplicate_chunks(read_chunks(paths, settings))
        for line in lines
    ]
    return DecodeResult(messages, rejects, deduplicator.counts)


def decode_table(content, mapping="", name="table.csv"):
    """Decode the text or bytes `content` as the file `name`, with the TOML text `mapping`."""
    with TemporaryDirectory() as directory:
        Path(directory, name).write_bytes(content.encode() if isinstance(content, str) else content)
        Path(directory, "mapping.toml").write_text(mapping, encoding="utf-8")
        return decode_files(Path(directory, name), mapping=Path(directory, "mapping.toml"))
