"""Opens a model in onnxruntime. One that comes as safetensors is converted once, and cached."""

import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from sealtrail.base.files import write_atomically

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it reads this when it is imported

import onnxruntime

from sealtrail.models.graph import Head, build_graph

log = logging.getLogger("sealtrail.models")

# Raise it when graph.py builds a different graph, so that cached ones are not used.
_GRAPH_VERSION = 1
_CACHE_FOLDERS = {"tokens": "names", "text": "screens"}


def open_session(graph: str | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # a forked child inherits no threads
    options.log_severity_level = 4  # errors are raised, so they need not be printed too
    onnxruntime.disable_telemetry_events()  # in case the agent imported onnxruntime first
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def open_converted(config: dict[str, Any], weights: Path, head: Head) -> Any:
    path = _graph_path(config, weights, head)
    with suppress(Exception):  # missing or damaged; onnxruntime's errors share no base class
        return open_session(str(path))
    graph = build_graph(config, weights, head)
    session = open_session(graph)
    _save_graph(path, graph)
    return session


def _graph_path(config: object, weights: Path, head: Head) -> Path:
    """Where the graph of these files is cached. Replacing either file gives another path."""
    status = weights.stat()
    identity = (_GRAPH_VERSION, config, weights.resolve(), status.st_size, status.st_mtime_ns)
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    return platformdirs.user_cache_path("sealtrail") / _CACHE_FOLDERS[head] / f"{name}.onnx"


def _save_graph(path: Path, graph: bytes) -> None:
    """Processes that race each write a file of their own and rename it, so a reader sees a whole one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, graph)
    except OSError as error:
        log.warning(
            "Cannot write to %s (%s), so each process converts the model again.", path.parent, error.strerror
        )
