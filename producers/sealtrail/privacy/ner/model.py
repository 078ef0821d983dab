"""Fetches and loads a token classifier, and asks it how likely each word is to be part of a name."""

from collections.abc import Sequence

import numpy as np

from sealtrail.errors import ConfigError
from sealtrail.models.files import ModelFiles
from sealtrail.models.graph import is_supported
from sealtrail.models.runtime import open_converted
from sealtrail.privacy.ner.words import Vocabulary

_PERSON_LABELS = ("PER", "PERSON")
_FILES = "config.json, tokenizer_config.json, vocab.txt and model.safetensors"


class Model:
    def __init__(self, model: str) -> None:
        files = model_files(model)
        config = files.json("config.json")
        labels = {int(number): label.upper() for number, label in config.get("id2label", {}).items()}
        self._person = [n for n, label in labels.items() if label.rpartition("-")[2] in _PERSON_LABELS]
        if not self._person or not is_supported(config):
            raise ConfigError(
                f"{model} is not a BERT or DistilBERT token classifier with the label PER or PERSON.",
                fix="Set privacy.names_model to one, such as dslim/bert-base-NER.",
            )
        self._outside = [n for n, label in labels.items() if label == "O"]
        pieces = files.path("vocab.txt").read_text("utf-8-sig").removesuffix("\n").split("\n")
        if len(pieces) != config["vocab_size"]:  # the model would run, and miss names
            raise ValueError(f"vocab.txt has {len(pieces)} lines, not {config['vocab_size']}")
        lower_case = files.json("tokenizer_config.json").get("do_lower_case", True)
        self.vocabulary = Vocabulary(pieces, lower_case=lower_case)
        self._session = open_converted(config, files.path("model.safetensors"), "tokens")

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


def model_files(model: str) -> ModelFiles:
    return ModelFiles(model, "privacy.names_model", _FILES)
