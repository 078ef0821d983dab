"""Builds an ONNX graph with 8-bit weights from a BERT or DistilBERT classifier's safetensors.

The graph takes `ids`, the tokens of one text, and gives each label's probability for each token, or its
logit for the whole text. Building it here spares users torch, which the usual exporters need.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

Head = Literal["tokens", "text"]  # what the model classifies

_LARGEST_WEIGHT = 63  # with 127, sums overflow on x86 processors that lack VNNI
_TINY = 1e-12  # keeps a row of zeros from becoming a divisor


@dataclass(frozen=True)
class _Layout:
    """What a family of models calls its sizes in config.json, and the parts of a layer in its weights."""

    layers: str
    heads: str
    activation: str
    layer: str
    query_key_value: tuple[str, str, str]
    attended: tuple[str, str]  # a dense layer and its norm
    widened: str
    narrowed: tuple[str, str]
    pooled: tuple[str, str]  # the dense layer that sums up a text, and its activation


LAYOUTS = {
    "bert": _Layout(
        layers="num_hidden_layers",
        heads="num_attention_heads",
        activation="hidden_act",
        layer="bert.encoder.layer",
        query_key_value=("attention.self.query", "attention.self.key", "attention.self.value"),
        attended=("attention.output.dense", "attention.output.LayerNorm"),
        widened="intermediate.dense",
        narrowed=("output.dense", "output.LayerNorm"),
        pooled=("bert.pooler.dense", "Tanh"),
    ),
    "distilbert": _Layout(
        layers="n_layers",
        heads="n_heads",
        activation="activation",
        layer="distilbert.transformer.layer",
        query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attended=("attention.out_lin", "sa_layer_norm"),
        widened="ffn.lin1",
        narrowed=("ffn.lin2", "output_layer_norm"),
        pooled=("pre_classifier", "Relu"),
    ),
}


def is_supported(config: dict[str, Any]) -> bool:
    layout = LAYOUTS.get(config.get("model_type", ""))
    return (
        layout is not None
        and config.get(layout.activation) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


def build_graph(config: dict[str, Any], weights: Path, head: Head) -> bytes:
    with safe_open(weights, "np") as tensors:
        return _Builder(config, tensors).build(head)


class _Builder:
    """Each method adds nodes and returns the name of their result."""

    def __init__(self, config: dict[str, Any], tensors: Any) -> None:
        self._config = config
        self._layout = LAYOUTS[config["model_type"]]
        self._tensors = tensors
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def build(self, head: Head) -> bytes:
        state = self._embed("ids")
        for number in range(self._config[self._layout.layers]):
            state = self._layer(state, f"{self._layout.layer}.{number}")
        if head == "text":
            dense, activation = self._layout.pooled
            first = self._node("Gather", state, self._constant(np.zeros(1, np.int64)), axis=1)
            state = self._node(activation, self._dense(first, dense))
        scores = self._node("MatMul", state, self._constant(self._weight("classifier.weight").T))
        scores = self._node("Add", scores, self._constant(self._weight("classifier.bias")))
        if head == "tokens":
            scores = self._node("Softmax", scores, axis=-1)
        graph = helper.make_graph(
            self._nodes,
            head,
            [helper.make_tensor_value_info("ids", TensorProto.INT64, [1, "tokens"])],
            [helper.make_tensor_value_info(scores, TensorProto.FLOAT, [1, None, None])],
            self._constants,
        )
        operators = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return bytes(helper.make_model(graph, opset_imports=operators, ir_version=8).SerializeToString())

    def _embed(self, ids: str) -> str:
        part = f"{self._config['model_type']}.embeddings"
        words = self._constant(self._weight(f"{part}.word_embeddings.weight").astype(np.float16))
        places = self._weight(f"{part}.position_embeddings.weight")
        if self._config["model_type"] == "bert":  # all tokens belong to the first sentence of a pair
            places = places + self._weight(f"{part}.token_type_embeddings.weight")[0]
        start, count = self._constant(np.zeros(1, np.int64)), self._node("Shape", ids, start=1)
        return self._add_and_norm(
            self._node("Cast", self._node("Gather", words, ids), to=TensorProto.FLOAT),
            self._node("Slice", self._constant(places), start, count),
            f"{part}.LayerNorm",
        )

    def _layer(self, state: str, part: str) -> str:
        layout = self._layout
        inputs = [self._dense(state, f"{part}.{name}") for name in layout.query_key_value]
        attention = self._fused("MultiHeadAttention", *inputs, num_heads=self._config[layout.heads])
        dense, norm = layout.attended
        state = self._add_and_norm(state, self._dense(attention, f"{part}.{dense}"), f"{part}.{norm}")
        wide = self._fused("Gelu", self._dense(state, f"{part}.{layout.widened}"))
        dense, norm = layout.narrowed
        return self._add_and_norm(state, self._dense(wide, f"{part}.{dense}"), f"{part}.{norm}")

    def _dense(self, state: str, part: str) -> str:
        """Multiplies in 8 bits, with a scale for each token and for each output.

        onnxruntime has one scale for all tokens. A few tokens hold huge values, which would blur the rest.
        """
        weight = self._weight(f"{part}.weight")
        scales = np.maximum(np.abs(weight).max(axis=1), _TINY) / _LARGEST_WEIGHT
        rounded = self._constant(np.rint(weight.T / scales).astype(np.int8))
        peaks = self._node("ReduceMax", self._node("Abs", state), axes=[-1])
        peaks = self._node("Max", peaks, self._constant(np.array(_TINY, np.float32)))
        levelled = self._node("Div", state, peaks)
        product = self._fused("DynamicQuantizeMatMul", levelled, rounded, self._constant(scales))
        product = self._node("Mul", product, peaks)
        return self._node("Add", product, self._constant(self._weight(f"{part}.bias")))

    def _add_and_norm(self, left: str, right: str, part: str) -> str:
        scale, bias = (self._constant(self._weight(f"{part}.{name}")) for name in ("weight", "bias"))
        epsilon = self._config.get("layer_norm_eps", 1e-12)
        return self._node("LayerNormalization", self._node("Add", left, right), scale, bias, epsilon=epsilon)

    def _weight(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._tensors.get_tensor(name), np.float32)

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"result{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _fused(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """One of onnxruntime's own operators."""
        return self._node(operator, *inputs, domain="com.microsoft", **attributes)
