"""Finds a model's files in a folder or on the Hugging Face hub, and keeps its converted graph on disk."""

import hashlib
import logging
from pathlib import Path

import platformdirs

from sealtrail.base.files import write_atomically
from sealtrail.errors import ConfigError

log = logging.getLogger("sealtrail.privacy")

# Raise it when graph.py builds a different graph, so that cached ones are not used.
_GRAPH_VERSION = 1


def model_file(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    if not folder.is_dir() and not folder.is_absolute() and not model.startswith("."):
        return _from_hub(model, name)
    if not (folder / name).is_file():
        raise ConfigError(
            f"There is no {folder / name}.",
            fix="Set privacy.names_model to a model's name on the Hugging Face hub, or to a folder with "
            "config.json, tokenizer_config.json, vocab.txt and model.safetensors.",
        )
    return folder / name


def _from_hub(model: str, name: str) -> Path:
    """A file that was downloaded once is used without asking the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if isinstance(known := try_to_load_from_cache(model, name), str):
            return Path(known)
        log.info("Downloading %s of %s from the Hugging Face hub (needed only once).", name, model)
        return Path(hf_hub_download(model, name))
    except Exception as error:  # the hub's errors and its HTTP client's share no base class
        raise ConfigError(
            f"{model!r} is not a folder, and the Hugging Face hub did not give its {name} "
            f"({type(error).__name__}).",
            fix="Check privacy.names_model and the network, or download the model elsewhere and name its "
            "folder.",
        ) from None


def graph_path(config: object, weights: Path) -> Path:
    """Where the graph of these files is cached. Replacing either file gives another path."""
    status = weights.stat()
    identity = (_GRAPH_VERSION, config, weights.resolve(), status.st_size, status.st_mtime_ns)
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    return platformdirs.user_cache_path("sealtrail") / "names" / f"{name}.onnx"


def save_graph(path: Path, graph: bytes) -> None:
    """Processes that race each write a file of their own and rename it, so a reader sees a whole one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, graph)
    except OSError as error:
        log.warning(
            "Cannot write to %s (%s), so each process converts the name model again.",
            path.parent,
            error.strerror,
        )
