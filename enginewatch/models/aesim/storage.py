"""Reads and writes a model directory: JSON metadata and NumPy arrays, without pickle."""

import zipfile
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from msgspec.structs import replace

from enginewatch.errors import UserError
from enginewatch.models.aesim import format_1
from enginewatch.models.aesim.dataset import TrainingSamples
from enginewatch.models.aesim.gan import Generator
from enginewatch.models.aesim.metadata import FORMAT_VERSION, ModelMetadata
from enginewatch.models.aesim.record import PHASES
from enginewatch.models.aesim.response import ResponseModel
from enginewatch.models.aesim.simulator import Simulator, Weights
from enginewatch.models.aesim.training import Trainer

METADATA_FILE, WEIGHTS_FILE, CHECKPOINT_FILE = "aesim.json", "weights.npz", "checkpoint.npz"
STAGING_DIRECTORY, COMMITTED_DIRECTORY = ".staging", ".committed"
DIGEST_KEY = "digest"
# An array's key is its attribute path. `STORED_NAMES` maps attribute names to their stored names.
STORED_NAMES = {
    "averaged_network": "average",
    "cross_attention": "across",
    "embed_engine_features": "embed_traits",
    "embed_sample": "embed_second",
    "gans": "pairs",
    "log_sd_network": "log_spread",
    "optimizer_state": "moments",
    "output_projection": "out",
    "position_embeddings": "positions",
    "raw_embeddings": "raw_codes",
    "score_head": "verdict",
    "self_attention": "own",
    "token_decoder": "to_seconds",
    "update_count": "steps",
}


def save_model(trainer: Trainer, simulator: Simulator, model_directory: Path) -> None:
    """Write `simulator` and the checkpoint of its `trainer` to `model_directory`, atomically.

    The three files are staged in a subdirectory, and renaming that subdirectory commits them together.
    Readers prefer committed files, so after an interruption they see either the old model or the new one.
    """
    staging_directory = model_directory / STAGING_DIRECTORY
    staging_directory.mkdir(parents=True, exist_ok=True)
    digest = {DIGEST_KEY: np.array(trainer.metadata.digest)}
    for file_name, tree in ((CHECKPOINT_FILE, trainer.state), (WEIGHTS_FILE, simulator.weights)):
        np.savez(staging_directory / file_name, allow_pickle=False, **_flatten_tree(tree), **digest)
    metadata_json = msgspec.json.format(msgspec.json.encode(simulator.metadata), indent=1)
    (staging_directory / METADATA_FILE).write_bytes(metadata_json + b"\n")
    _install_committed_files(model_directory)  # Complete any earlier save that was interrupted.
    staging_directory.rename(model_directory / COMMITTED_DIRECTORY)
    _install_committed_files(model_directory)


def has_model(model_directory: Path) -> bool:
    """Return True if `model_directory` contains a metadata file."""
    return _resolve_path(model_directory, METADATA_FILE).is_file()


def load_simulator(model_directory: Path) -> Simulator:
    """Load the simulator in `model_directory`; raise UserError if it is missing or corrupt."""
    metadata, rng = read_metadata(model_directory), np.random.default_rng(0)
    template = Weights(ResponseModel(rng, metadata), (Generator(rng, metadata),) * len(PHASES))
    return Simulator(metadata, _read_tree(_resolve_path(model_directory, WEIGHTS_FILE), template, metadata))


def has_same_training_data(current: ModelMetadata, model_directory: Path) -> bool:
    """Return True if the model in `model_directory` was trained on the data that `current` describes."""
    stored = read_metadata(model_directory)
    # The digest of format 1 is of arrays that are no longer computed.
    has_same_digest = stored.digest == current.digest or stored.format_version == format_1.VERSION
    return has_same_digest and all(
        getattr(stored, name) == getattr(current, name) for name in ("record_ids", "max_cycles_by_engine")
    )


def restore_trainer(samples: TrainingSamples, current: ModelMetadata, model_directory: Path) -> Trainer:
    """Return a trainer at the checkpoint in `model_directory`, for the `samples` that `current` describes."""
    if not has_same_training_data(current, model_directory):
        raise UserError(
            f"The checkpoint in {model_directory} was trained on different data: "
            "--resume requires the same input files and options"
        )
    stored = read_metadata(model_directory)
    metadata = replace(
        stored,
        format_version=FORMAT_VERSION,
        digest=current.digest,
        calibration_flight_ids=current.calibration_flight_ids,
    )
    trainer = Trainer(samples, metadata)
    trainer.state = _read_tree(_resolve_path(model_directory, CHECKPOINT_FILE), trainer.state, stored)
    return trainer


def read_metadata(model_directory: Path) -> ModelMetadata:
    """Read the metadata in `model_directory`; raise UserError if it is missing, corrupt or unsupported."""
    if not has_model(model_directory):
        raise UserError(
            f"{model_directory} contains no {METADATA_FILE}. Create one with `enginewatch simulate train`."
        )
    path = _resolve_path(model_directory, METADATA_FILE)
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if (version := fields.get("format_version")) == format_1.VERSION:
            fields = format_1.migrate_metadata(fields)
        elif version != FORMAT_VERSION:
            raise UserError(
                f"{path} has format_version {version}, but only {format_1.VERSION} and {FORMAT_VERSION} are "
                "supported: upgrade enginewatch, or retrain the model."
            )
        return msgspec.convert(fields, ModelMetadata)
    except ValueError as error:
        raise UserError(f"{path} is corrupt: {error}") from error


def _install_committed_files(model_directory: Path) -> None:
    committed_directory = model_directory / COMMITTED_DIRECTORY
    if committed_directory.is_dir():
        for path in list(committed_directory.iterdir()):
            path.replace(model_directory / path.name)
        committed_directory.rmdir()


def _resolve_path(model_directory: Path, file_name: str) -> Path:
    committed_path = model_directory / COMMITTED_DIRECTORY / file_name
    return committed_path if committed_path.is_file() else model_directory / file_name


def _flatten_tree(tree: Any) -> dict[str, Any]:
    """Return the leaves of `tree`, keyed by their stored names."""
    leaves_by_key = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        names = jax.tree_util.keystr(path, simple=True, separator=".").split(".")
        leaves_by_key[".".join(STORED_NAMES.get(name, name) for name in names)] = leaf
    return leaves_by_key


def _read_tree[Tree](path: Path, template: Tree, metadata: ModelMetadata) -> Tree:
    """Read the arrays at `path` into the structure of `template`, and check them against `metadata`."""
    expected_leaves = _flatten_tree(template)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            stored = dict(archive)
        if metadata.format_version == format_1.VERSION:
            stored = format_1.migrate_arrays(stored, expected_leaves)
        digest, arrays = stored[DIGEST_KEY], [stored[key] for key in expected_leaves]
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is corrupt: {error}") from error
    expected_shapes = [leaf.shape for leaf in expected_leaves.values()]
    if digest != metadata.digest or [array.shape for array in arrays] != expected_shapes:
        raise UserError(f"{path} does not match {METADATA_FILE}: the digest or the array shapes differ")
    tree: Tree = jax.tree.unflatten(jax.tree.structure(template), jax.device_put(arrays))
    return tree
