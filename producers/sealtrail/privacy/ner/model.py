"""Loads a token classifier, and asks it how likely each word is to be part of a person's name."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from sealtrail.errors import ConfigError
from sealtrail.privacy.ner.files import graph_path, model_file, save_graph
from sealtrail.privacy.ner.words import Vocabulary

# Both libraries report on their use unless these are set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

from sealtrail.privacy.ner.graph import build_graph, is_supported

_PERSON_LABELS = ("PER", "PERSON")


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
