"""The public Python API, which the `enginewatch` package exports. docs/reference/python.md describes it."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, cast, get_args

import msgspec
import numpy as np
lazy import pandas as pd

from enginewatch.agent.batch.history import create_deduplicator, decode_messages
from enginewatch.agent.batch.replay import process_chunks
from enginewatch.agent.config.settings import Settings, load_settings
from enginewatch.agent.readers.chunks import Chunk, build_chunks
from enginewatch.agent.readers.config_files import open_intake
from enginewatch.agent.readers.deduplication import DecodedMessage
from enginewatch.agent.readers.files import read_chunks
from enginewatch.agent.readers.frames import split_oversized_frame
from enginewatch.agent.wiring import ModelSource, create_monitor_factory
from enginewatch.errors import UserError
from enginewatch.models import bundle as bundle_storage
from enginewatch.models.bundle import Bundle, Method
from enginewatch.models.health.model import LabelSource
from enginewatch.processors.ingest.validation import UNREADABLE_KEY
from enginewatch.processors.runner import Runner
from enginewatch.processors.schema.messages import Frame, MaintenanceEvent, Report
from enginewatch.processors.schema.outputs import Alert, Reject, Score
lazy from enginewatch.agent.batch import dataframes
lazy from enginewatch.agent.batch.flight_spool import open_flight_spool
lazy from enginewatch.agent.batch.labelling import read_findings, read_labelling
lazy from enginewatch.agent.batch.training import Trainer, TrainingOptions, collect_bundles

type PathLike = str | os.PathLike[str]
type InputMessage = Report | Frame | MaintenanceEvent | Mapping[str, Any] | bytes | str
type Source = PathLike | Iterable[PathLike] | InputMessage | Iterable[InputMessage] | pd.DataFrame
type Bundles = Bundle | Mapping[str, Bundle] | Iterable[Bundle]
type Config = PathLike | Mapping[str, Any]

MESSAGE_SOURCE_NAME = "messages"

log = logging.getLogger(__name__)


@dataclass
class MonitorResult:
    """The output of `Monitor.process`."""

    scores: list[Score] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    # Counts of the messages that were neither scored nor rejected, keyed by outcome.
    counts: Counter[str] = field(default_factory=Counter)


class Monitor:
    """Scores messages incrementally, retaining each aircraft's state between calls. Not thread-safe.

    `models` is a directory from `enginewatch train`, or bundles from `train_bundles`. `config` is a settings
    file, or its tables as a dict. `fleet` is a fleet file, and `layouts` a directory of ACARS layouts.
    """

    def __init__(
        self,
        models: PathLike | Bundles | None = None,
        *,
        config: Config | None = None,
        fleet: PathLike | None = None,
        layouts: PathLike | None = None,
    ) -> None:
        settings = _load_settings(config, fleet=fleet, layouts=layouts)
        self._create_monitor = create_monitor_factory(settings, _resolve_models(models))
        self._intake = open_intake(settings.input)
        self._runner = Runner(self._create_monitor(), self._intake)

    def process(self, messages: InputMessage | Iterable[InputMessage]) -> MonitorResult:
        """Validate and score `messages`: one or several message objects, dicts or JSON texts.

        An invalid message is returned in `rejects`, and does not affect the others.
        """
        if hasattr(messages, "columns"):
            raise TypeError("`messages` is a DataFrame. Pass `read_messages(dataframe)`, or use `replay`")
        return self._process_chunks(_encode_messages(_wrap_single_item(messages)))

    def save(self) -> bytes:
        """Return the state of all aircraft, for `restore`. The state excludes models and settings."""
        names = list(self._runner.monitor.get_aircraft_names())
        return msgspec.msgpack.encode(dict(zip(names, self._runner.monitor.save(names), strict=True)))

    def restore(self, state: bytes) -> None:
        """Replace the state of all aircraft with `state` from `save`. On error, the state is unchanged."""
        try:
            states_by_aircraft = msgspec.msgpack.decode(state, type=dict[str, bytes])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(f"`state` is damaged, or is not from `Monitor.save`: {error}") from error
        monitor = self._create_monitor()
        for aircraft, aircraft_state in states_by_aircraft.items():
            monitor.restore(aircraft, aircraft_state)
        self._runner = Runner(monitor, self._intake)

    def _process_chunks(self, chunks: Iterable[Chunk]) -> MonitorResult:
        total = MonitorResult()
        for result, rejects in process_chunks(chunks, self._runner):
            total.scores += result.scores
            total.alerts += result.alerts
            total.rejects += rejects
            total.counts += result.counts
        return total


def replay(
    source: Source,
    models: PathLike | Bundles | None = None,
    *,
    config: Config | None = None,
    fleet: PathLike | None = None,
    mapping: PathLike | None = None,
    layouts: PathLike | None = None,
) -> dataframes.ReplayResult:
    """Run a new monitor over `source` (paths, messages or a DataFrame), as `enginewatch replay` does.

    `mapping` is a mapping file for tables. `models`, `config`, `fleet` and `layouts` are as for `Monitor`.
    """
    chunks = _read_source(source, _load_settings(config, fleet=fleet, mapping=mapping, layouts=layouts))
    result = Monitor(models, config=config, fleet=fleet, layouts=layouts)._process_chunks(chunks)
    return dataframes.ReplayResult(
        dataframes.build_score_dataframe(result.scores),
        dataframes.build_dataframe(result.alerts, Alert),
        dataframes.build_dataframe(result.rejects, Reject),
        result.counts,
    )


def read_messages(
    paths: Source,
    *,
    on_reject: Callable[[Reject], None] | None = None,
    config: Config | None = None,
    fleet: PathLike | None = None,
    mapping: PathLike | None = None,
    layouts: PathLike | None = None,
) -> list[Report | Frame | MaintenanceEvent]:
    """Return the distinct valid messages in `paths`, as `enginewatch decode` does.

    `on_reject` is called for each invalid message. If all are invalid, `UserError` is raised. `config`,
    `fleet`, `mapping` and `layouts` are as for `replay`.
    """
    settings = _load_settings(config, fleet=fleet, mapping=mapping, layouts=layouts)
    return list(_read_distinct_messages(paths, settings, on_reject))


def train_bundles(
    source: Source,
    *,
    baseline: Method | None = None,
    engine_type: str | None = None,
    labels: LabelSource = "simulated",
    events: PathLike | None = None,
    on_reject: Callable[[Reject], None] | None = None,
    config: Config | None = None,
    fleet: PathLike | None = None,
    mapping: PathLike | None = None,
    layouts: PathLike | None = None,
) -> dict[str, Bundle]:
    """Train on `source` (paths, messages or a DataFrame), and return the bundles by engine type.

    `baseline`, `engine_type`, `labels` and `events` are the options of `enginewatch train`. `on_reject`,
    `config`, `fleet`, `mapping` and `layouts` are as for `read_messages`.
    """
    _validate_choice("baseline", baseline, (None, *get_args(Method)))
    _validate_choice("labels", labels, get_args(LabelSource))
    settings = _load_settings(config, fleet=fleet, mapping=mapping, layouts=layouts)
    events_file = None if events is None else Path(events)
    options = TrainingOptions(read_labelling(labels, events_file, settings), baseline, engine_type)
    reports, maintenance = [], []
    with open_flight_spool() as flights:
        for message in _read_distinct_messages(source, settings, on_reject):
            if isinstance(message, Report):
                reports.append(message)
            elif isinstance(message, Frame):
                flights.add_frame(message)
            else:
                maintenance.append(message)
        trainer = Trainer(
            reports, flights, read_findings(events_file, maintenance, settings), options, settings
        )
        return collect_bundles(list(trainer.train_types()), options)


def save_bundles(bundles: Bundles, directory: PathLike) -> list[Path]:
    """Save `bundles` in `directory`, for `models` or `--models`, and return the directory of each."""
    return bundle_storage.save_bundles(_list_bundles(bundles), Path(directory))


def _validate_choice(parameter: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UserError(f"`{parameter}` is {value!r}; expected one of {', '.join(map(repr, choices))}")


def _load_settings(config: Config | None, **input_paths: PathLike | None) -> Settings:
    return load_settings(
        Path(config) if isinstance(config, str | os.PathLike) else config,
        input={name: os.fspath(path) for name, path in input_paths.items() if path is not None},
    )


def _list_bundles(bundles: Bundles) -> list[Bundle]:
    if isinstance(bundles, Bundle):
        return [bundles]
    return list(bundles.values() if isinstance(bundles, Mapping) else bundles)


def _resolve_models(models: PathLike | Bundles | None) -> ModelSource:
    if isinstance(models, str | os.PathLike):
        return Path(models)
    return None if models is None else {bundle.engine_type: bundle for bundle in _list_bundles(models)}


def _read_distinct_messages(
    source: Source, settings: Settings, on_reject: Callable[[Reject], None] | None
) -> Iterator[DecodedMessage]:
    first_rejects: list[Reject] = []

    def handle_reject(reject: Reject) -> None:
        if not first_rejects:
            first_rejects.append(reject)
        log.info("%s: rejected: %s", reject.source, reject.reason)
        if on_reject:
            on_reject(reject)

    deduplicator = create_deduplicator(settings.input, handle_reject)
    yield from decode_messages(_read_source(source, settings), deduplicator)
    if first_rejects and not deduplicator.counts:
        (reject,) = first_rejects
        raise UserError(f"Every message was rejected. The first: {reject.source}: {reject.reason}")


def _read_source(source: Source, settings: Settings) -> Iterator[Chunk]:
    if hasattr(source, "columns"):  # `isinstance` would import pandas for every kind of source
        if not isinstance(source, pd.DataFrame):
            raise TypeError(
                f"Expected a pandas DataFrame, not {type(source).__module__}.{type(source).__name__}"
            )
        if "engines" in source.columns:
            return _encode_messages(dataframes.list_message_dicts(source), dataframes.SOURCE_NAME)
        return dataframes.read_table_chunks(source, settings.input, log.info)
    items = list(_wrap_single_item(source))
    if items and all(map(_is_path, items)):
        return read_chunks(items, settings.input, on_note=log.info)
    return _encode_messages(items)


def _wrap_single_item(value: object) -> Iterable[Any]:
    is_single = isinstance(value, str | bytes | bytearray | Mapping) or not isinstance(value, Iterable)
    return [value] if is_single else cast(Iterable[Any], value)


def _is_path(item: object) -> bool:
    return isinstance(item, os.PathLike) or (isinstance(item, str) and not item.lstrip().startswith("{"))


def _encode_messages(messages: Iterable[object], source_name: str = MESSAGE_SOURCE_NAME) -> Iterator[Chunk]:
    """Encode `messages` as JSON, so that they are validated like file input and are never modified."""
    numbered_lines = (
        (index, line)
        for index, message in enumerate(messages)
        for line in split_oversized_frame(_encode_message(message))
    )
    return build_chunks(source_name, numbered_lines)


def _encode_message(message: object) -> bytes:
    if isinstance(message, bytes | bytearray):
        return bytes(message)
    if isinstance(message, str):
        return message.encode(errors="surrogatepass")
    try:
        return msgspec.json.encode(message, enc_hook=_convert_value)
    except (TypeError, ValueError, RecursionError) as error:
        return msgspec.json.encode({UNREADABLE_KEY: f"The message cannot be encoded as JSON: {error}"})


def _convert_value(value: object) -> object:
    """Convert a NumPy or pandas `value`, or a mapping, to a type that msgspec encodes."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} is not supported")
