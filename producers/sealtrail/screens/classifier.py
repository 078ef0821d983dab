"""A pretrained text classifier, which reads a text of any length in overlapping windows."""

import json
from collections.abc import Collection, Iterator

import numpy as np
from tokenizers import Tokenizer

from sealtrail.errors import ConfigError
from sealtrail.models.files import ModelFiles
from sealtrail.models.graph import is_supported
from sealtrail.models.runtime import open_converted, open_session

# Most models could read 512 tokens, but one sentence of orders counts for less in a longer window.
WINDOW_TOKENS = 250
OVERLAP_TOKENS = 64  # any passage of up to this length lies whole in some window

_WEIGHTS = ("model.onnx", "onnx/model.onnx", "model.safetensors")
_FILES = "config.json, tokenizer.json or vocab.txt, and model.onnx or model.safetensors"


class Classifier:
    def __init__(self, model: str, labels: Collection[str]) -> None:
        """`labels` are those that mean an injection. The model must have at least one of them."""
        files = ModelFiles(model, "the screen's `model`", _FILES)
        config = files.json("config.json")
        named = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # as transformers names them
        wanted = set(map(str.upper, labels))
        self._label_count = len(named)
        self._wanted = [int(number) for number, label in named.items() if label.upper() in wanted]
        if not self._wanted or 1 < len(named) == len(self._wanted):
            raise ConfigError(
                f"The labels of {model} are {', '.join(named.values())}.",
                fix="Set the screen's `labels` to those of them that mean an injection.",
            )
        self._load_tokenizer(files)
        weights = files.path(*_WEIGHTS)
        if weights.name.endswith(".onnx"):
            self._session = open_session(str(weights))
        elif is_supported(config):
            self._session = open_converted(config, weights, "text")
        else:
            raise ConfigError(
                f"{model} has no model.onnx, and only BERT and DistilBERT can do without one.",
                fix="Export it to ONNX, and set the screen's `model` to that folder.",
            )
        self._inputs = [one.name for one in self._session.get_inputs()]
        self.score(next(self.windows("A model that cannot run must fail while it loads.")))

    def windows(self, text: str) -> Iterator[list[int]]:
        # Without `encode_special_tokens`, a text could end itself early by spelling out "[SEP]".
        encoding = self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True)
        ids = list(encoding.ids)
        last = max(len(ids) - WINDOW_TOKENS, 0)
        for start in (*range(0, last, WINDOW_TOKENS - OVERLAP_TOKENS), last) if ids else ():
            yield ids[start : start + WINDOW_TOKENS]

    def score(self, window: list[int]) -> float:
        """The chance that this window holds an injection."""
        ids = np.array([[*self._opening, *window, *self._closing]], np.int64)
        beside = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        outputs = self._session.run(None, {name: beside.get(name, ids) for name in self._inputs})
        logits = outputs[0].astype(np.float64).ravel()
        if len(logits) != self._label_count or not np.isfinite(logits).all():
            raise ValueError("it does not give one number for each label")
        if len(logits) == 1:  # the softmax of x and 0 is the sigmoid of x
            logits = np.append(logits, 0)
        weights = np.exp(logits - logits.max())
        return float(weights[self._wanted].sum() / weights.sum())

    def _load_tokenizer(self, files: ModelFiles) -> None:
        tokenizer = Tokenizer.from_str(_tokenizer_json(files))
        tokenizer.truncation = tokenizer.padding = None  # many files would cut each text off at 512 tokens
        self._tokenizer = tokenizer.compile()
        # Each window needs the tokens, such as [CLS] and [SEP], that this model expects around a text.
        bare = list(self._tokenizer.encode("a", add_special_tokens=False).ids)
        whole = list(self._tokenizer.encode("a").ids)
        start = whole.index(bare[0])
        self._opening, self._closing = whole[:start], whole[start + len(bare) :]


def _tokenizer_json(files: ModelFiles) -> str:
    """An older BERT model has only its vocabulary, and BERT's usual steps are put around that."""
    text = (path := files.path("tokenizer.json", "vocab.txt")).read_text("utf-8-sig")
    if path.name == "tokenizer.json":
        return text
    ids = {piece: number for number, piece in enumerate(text.removesuffix("\n").split("\n"))}
    lower_case = files.json("tokenizer_config.json").get("do_lower_case", True)
    cleaning = {
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": None,
        "lowercase": lower_case,
    }
    pieces = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    ends = {"cls": ["[CLS]", ids["[CLS]"]], "sep": ["[SEP]", ids["[SEP]"]]}
    steps = {
        "normalizer": {"type": "BertNormalizer", **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": ids, **pieces},
        "post_processor": {"type": "BertProcessing", **ends},
    }
    return json.dumps({"version": "1.0", "added_tokens": [], **steps})
