"""Builds the OpenAPI description: our msgspec types with their comments, and each operation's roles and examples."""

import pkgutil
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from msgspec.inspect import StructType, Type, multi_type_info

from ..core.answers.meanings import comment_on
from ..core.errors import HTTP_STATUS
from ..core.process.client import API
from ..core.text import either
from .auth import ADMITTED
from .http import DOCUMENTED

EXAMPLES = Path(__file__).with_name("examples.json")  # tests/api/test_examples.py records and checks them
_JSON = "application/json"
_SECTIONS = {
    "waste": "What can be recovered, and what a month cost",
    "workflows": "The ranking, and one workflow",
    "fleet": "Jobs, hosts and heat maps",
    "traces": "Traces, their diagnoses and kernels",
    "caches": "Embedding caches",
    "notices": "Notices, and owners' exemptions",
    "administration": "Tokens, sessions and rules",
    "imports": "What `import --sacct` calls",
    "ingest": "How GPU time arrives",
    "daemons": "How daemons take part in traces",
}
_INTRODUCTION = """\
Send `Authorization: Bearer TOKEN`. An unknown figure is `null`, never 0. A filter keeps an exact name, and an empty one
keeps what has none. A refusal gives its `reason` and a `remedy`.

The examples are a server's answers about a small simulated fleet, with each list of records cut to its first.
"""

Json = dict[str, Any]


@lru_cache(maxsize=1)
def openapi(app: FastAPI) -> Json:
    """Return an application's description, which is built when it is first asked for."""
    schemas, named = _schemas()

    def filled(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        if "x-type" in part:
            return schemas[part["x-type"]]
        return {key: filled(value) for key, value in part.items()}

    document = filled(msgspec.to_builtins(app.openapi()))  # a copy, since FastAPI keeps its own
    examples = msgspec.json.decode(EXAMPLES.read_bytes())
    for route in iter_route_contexts(app.routes):
        for method, operation in document["paths"].get(route.path_format, {}).items():
            if method.upper() in (route.methods or ()):
                example = examples.get(f"{method.upper()} {str(route.path_format).removeprefix(API)}", {})
                [roles] = (
                    ADMITTED[each.call] for each in route.dependant.dependencies if each.call in ADMITTED
                )
                _add_summary_and_roles(operation, [*roles, "admin"])
                _drop_nulls(operation)
                _add_example(operation, example)
                _add_refusals(operation, examples["any"]["refusals"] | example.get("refusals", {}))
    return document | {
        "info": document["info"] | {"description": _INTRODUCTION},
        "tags": [{"name": name, "description": text} for name, text in _SECTIONS.items()],
        "components": {"schemas": named, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _schemas() -> tuple[tuple[Json, ...], Json]:
    """Return the schema of each type that routes name, and the described records that those refer to."""
    # A route gives a type as `module:name` where importing it would slow every start.
    kinds = [pkgutil.resolve_name(kind) if isinstance(kind, str) else kind for kind in DOCUMENTED]
    records = {each.cls: each for kind in multi_type_info(kinds) for each in _records_in(kind)}
    # All at once, so that two types of one name get different entries.
    schemas, named = msgspec.json.schema_components(
        [*kinds, *records], ref_template="#/components/schemas/{name}"
    )
    by_name = {base.__name__: base for kind in records for base in kind.__mro__}
    for record, reference in zip(records.values(), schemas[len(kinds) :], strict=True):
        schema = named[reference["$ref"].rpartition("/")[2]]
        for place, field in enumerate(record.fields):
            text = comment_on(record.cls, field.name)
            if text.startswith("As in "):
                text = comment_on(by_name[text.removeprefix("As in ")], field.name)
            if record.array_like:
                schema["prefixItems"][place] |= {"title": field.name, "description": text}
            else:
                schema["properties"][field.encode_name]["description"] = text
    return schemas, named


def _records_in(part: object) -> Iterator[StructType]:
    if isinstance(part, StructType):
        yield part
        part = tuple(field.type for field in part.fields)
    if isinstance(part, Type | tuple):
        for inner in msgspec.structs.astuple(part) if isinstance(part, Type) else part:
            yield from _records_in(inner)


def _add_summary_and_roles(operation: Json, roles: list[str]) -> None:
    summary, _, rest = operation["description"].partition(". ")
    operation["summary"] = summary.removesuffix(".").replace("`", "")  # which is plain text
    operation["description"] = f"{rest}\n\nNeeds the role {either([f'`{role}`' for role in roles])}.".lstrip()
    operation["security"] = [{"token": [role]} for role in roles]


def _drop_nulls(operation: Json) -> None:
    """Take null out of the parameters' schemas, since an address cannot hold one."""
    for parameter in operation.get("parameters", ()):
        schema = parameter["schema"]
        if schema.get("anyOf", [])[1:] == [{"type": "null"}]:
            schema |= schema.pop("anyOf")[0]


def _add_example(operation: Json, example: Json) -> None:
    for parameter in operation.get("parameters", ()):
        if parameter["name"] in example.get("parameters", ()):
            parameter["example"] = example["parameters"][parameter["name"]]
    if "body" in example:
        operation["requestBody"]["content"][_JSON]["example"] = example["body"]
    if "answer" in example:
        operation["responses"][min(operation["responses"])]["content"][_JSON]["example"] = example["answer"]


def _add_refusals(operation: Json, examples: Json) -> None:
    """Keep the refusals that an operation can give: which are those with an example."""
    for error, status in HTTP_STATUS.items():
        refusal = operation["responses"].pop(str(status))
        if str(status) in examples:
            refusal["content"][_JSON]["example"] = examples[str(status)]
            operation["responses"][str(status)] = refusal | {"description": error.__doc__}
    operation["responses"] = dict(sorted(operation["responses"].items()))
