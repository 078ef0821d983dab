"""Fetches and loads a token classifier, and asks it how likely each word is to be part of a name."""

import hashlib
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from sealtrail.base.files import write_atomically
from sealtrail.errors import ConfigError
from sealtrail.privacy.ner.words import Vocabulary

# Both libraries report on their use unless these are set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

from sealtrail.privacy.ner.graph import build_graph, is_supported

_PERSON_LABELS = ("PER", "PERSON")

log = logging.getLogger("sealtrail.privacy")

# Raise it when graph.py builds a different graph, so that cached ones are not used.
_GRAPH_VERSION = 1


class Model:
    def __init__(self, model: str) -> None:
        config = _settings(model_file(model, "config.json"))
        labels = {int(number): label.upper() for number, label in config.get("id2label", {}).items()}
        self._person = [n for n, label in labels.items() if label.rpartition("-")[2] in _PERSON_LABELS]
        if not self._person or not is_supported(config):
            raise ConfigError(
                f"{model} is not a BERT or DistilBERT token classifier with the label PER or PERSON.",
                fix="Set privacy.names_model to one, such as dslim/bert-base-NER.",
            )
        self._outside = [n for n, label in labels.items() if label == "O"]
        pieces = model_file(model, "vocab.txt").read_text("utf-8-sig").removesuffix("\n").split("\n")
        if len(pieces) != config["vocab_size"]:  # the model would run, and miss names
            raise ValueError(f"vocab.txt has {len(pieces)} lines, not {config['vocab_size']}")
        lower_case = _settings(model_file(model, "tokenizer_config.json")).get("do_lower_case", True)
        self.vocabulary = Vocabulary(pieces, lower_case=lower_case)
        self._session = _open_graph(config, model_file(model, "model.safetensors"))

    def classify(self, words: Sequence[list[int]]) -> list[tuple[float, float]]:
        """Takes each word as its pieces' ids. Returns the chances that it names a person, and any entity."""
        ids, firsts = [self.vocabulary.opening], []
        for pieces in words:
            firsts.append(len(ids))  # models are trained on a word's first piece
            ids += pieces
        ids.append(self.vocabulary.closing)
        chances = self._session.run(None, {"ids": np.array([ids], np.int64)})[0][0, firsts]
        person, outside = (chances[:, labels].sum(axis=1) for labels in (self._person, self._outside))
        return list(zip(person.tolist(), (1 - outside).tolist(), strict=True))


def _settings(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])


def _open_graph(config: dict[str, Any], weights: Path) -> Any:
    path = graph_path(config, weights)
    with suppress(Exception):  # missing or damaged; onnxruntime's errors share no base class
        return _session(str(path))
    graph = build_graph(config, weights)
    session = _session(graph)
    save_graph(path, graph)
    return session


def _session(graph: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # a forked child inherits no threads
    options.log_severity_level = 4  # errors are raised, so they need not be printed too
    onnxruntime.disable_telemetry_events()  # in case the agent imported onnxruntime first
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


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
