"""The OpenAPI description, made from the routes' own types."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from types import NoneType
from typing import Any

import msgspec

from sealtrail.console.api import Download, Problem, Route

_JSON = "application/json"


def description(routes: Sequence[Route]) -> dict[str, Any]:
    types = [Problem, *(kind for route in routes for kind in (route.takes, route.gives) if _is_json(kind))]
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(types, schemas, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        summary, _, more = (inspect.getdoc(route.handler) or "").partition("\n")
        taken = components[schema_of[route.takes]["$ref"].rpartition("/")[2]] if route.takes else {}
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.name,
            "tags": [route.area],
            "summary": summary,
            "description": f"{more.strip()}\n\nIt needs the role {' or '.join(route.roles)}.".strip(),
            **_request(route, taken),
            "responses": {
                **_success(route, schema_of),
                "default": {"description": "An error.", "content": {_JSON: {"schema": schema_of[Problem]}}},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "sealtrail console", "version": version("sealtrail")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _is_json(kind: object) -> bool:
    return kind not in (None, NoneType, Download)


def _request(route: Route, taken: dict[str, Any]) -> dict[str, Any]:
    """Splits the input's fields among the path, the query and the body."""
    parameters, body, required = [], {}, taken.get("required", [])
    for name, schema in taken.get("properties", {}).items():
        if f"{{{name}}}" in route.path:
            parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
        elif route.method == "GET":
            parameters.append({"name": name, "in": "query", "required": name in required, "schema": schema})
        else:
            body[name] = schema
    if route.method == "GET":
        return {"parameters": parameters}
    schema = {"type": "object", "properties": body, "required": [name for name in required if name in body]}
    return {
        "parameters": parameters,
        "requestBody": {"required": True, "content": {_JSON: {"schema": schema}}},
    }


def _success(route: Route, schema_of: dict[Any, Any]) -> dict[str, Any]:
    if route.gives is NoneType:
        return {"204": {"description": "It is done."}}
    if route.gives is Download:
        return {"200": {"description": "A file.", "content": {"*/*": {}}}}
    return {"200": {"description": "The result.", "content": {_JSON: {"schema": schema_of[route.gives]}}}}
