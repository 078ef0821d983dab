"""Splits a Sigma file into its YAML documents."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from sigma.collection import deep_dict_update
from sigma.exceptions import SigmaError
from sigma.rule.base import check_alias_expansion

from sealtrail.errors import ConfigError

MAX_YAML_DEPTH = 50


class Document(NamedTuple):
    file: str
    line: int
    data: dict[str, Any]


class _Loader(yaml.SafeLoader):
    """YAML keeps only the last of two equal keys, which would drop a part of the rule in silence."""

    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_YAML_DEPTH:
            raise ConfigError(f"It is nested more than {MAX_YAML_DEPTH} deep.")
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise ConfigError(f"Line {key.start_mark.line + 1} repeats the key `{key.value}`.")
                    seen.add(key.value)
        return node


def documents_in(file: str, text: str) -> list[Document]:
    """With Sigma's `action: global`, `repeat` and `reset` carried out."""
    if not text.strip():
        raise ConfigError("The file is empty.", fix="Write a rule in it, or remove it.")
    documents: list[Document] = []
    shared: dict[str, Any] = {}
    for line, data in _parse(text):
        if not isinstance(data, dict):
            raise ConfigError(f"What starts at line {line} is no Sigma rule, which has keys such as `title`.")
        action = data.pop("action", None)
        if action in ("global", "reset"):
            shared = data if action == "global" else {}
            continue
        if action not in (None, "repeat"):
            raise ConfigError(f"The action at line {line} is unknown.", fix="Use global, repeat or reset.")
        try:
            if action == "repeat":
                data = deep_dict_update(copy.deepcopy(documents[-1].data if documents else shared), data)
            elif not {"correlation", "filter"} & data.keys():
                data = deep_dict_update(copy.deepcopy(shared), data)
        except (TypeError, AttributeError):
            raise ConfigError(f"The rule at line {line} does not fit the one that it extends.") from None
        documents.append(Document(file, line, data))
    if shared and not documents:
        raise ConfigError("It has `action: global`, but no rule after that.")
    return documents


def _parse(text: str) -> Iterator[tuple[int, Any]]:
    try:
        loader = _Loader(text)
        while loader.check_node():
            node: Any = loader.get_node()
            if (data := loader.construct_document(node)) is not None:
                check_alias_expansion(data)
                yield node.start_mark.line + 1, data
    except yaml.MarkedYAMLError as error:
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Indent with spaces, and put a value that holds * or : in single quotes."
        raise ConfigError(f"It is not valid YAML{where}: {error.problem}.", fix=fix) from None
    except (yaml.YAMLError, SigmaError, ValueError) as error:
        raise ConfigError(f"It is not valid YAML: {str(error).splitlines()[0]}.") from None
