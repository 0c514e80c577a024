import subprocess
import sys
from pathlib import Path

import pytest
import schemathesis

from tests.support.batches import batch, send, use


@pytest.fixture
def document(server):
    return server.request("GET", "/openapi.json", prefix="").json()


def operations_of(document):
    return {
        f"{method.upper()} {path.removeprefix('/api/v1')}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


def test_the_description_is_valid_and_states_roles(document):
    schemathesis.openapi.from_dict(document).validate()
    operations = operations_of(document)
    stated = {name: {need["token"][0] for need in each["security"]} for name, each in operations.items()}
    assert (stated["PUT /rules"], stated["POST /ingest"]) == ({"admin"}, {"host", "admin"})
    assert operations["GET /waste"]["description"] == "Needs the role `viewer`, `user` or `admin`."
    assert {each["tags"][0] for each in operations.values()} == {tag["name"] for tag in document["tags"]}


def test_every_field_and_parameter_is_described(document):
    parts = {}
    for name, schema in document["components"]["schemas"].items():
        fields = schema.get("properties") or {each["title"]: each for each in schema["prefixItems"]}
        parts |= {f"{name}.{field}": each for field, each in fields.items()}
    for name, operation in operations_of(document).items():
        parts |= {f"{name}?{each['name']}": each for each in operation.get("parameters", ())}
    texts = {name: part.get("description", "") for name, part in parts.items()}
    assert [name for name, text in texts.items() if not text or text.startswith("As in ")] == []
    assert texts["JobGpuRow.gpu_util"] == texts["RankedRow.gpu_util"] == texts["Figures.gpu_util"]
    assert texts["Span.start_ms"] == "The start, in Unix milliseconds"


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(database, server, tmp_path):
    send(server, batch(use("0", sm_active=0.2, sm_occupancy=0.1)))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = "--checks not_a_server_error,response_schema_conformance,status_code_conformance"
    (tmp_path / "schemathesis.toml").write_text("[parameters]\nwait_s = 0")  # or each long poll would wait
    options += " --phases fuzzing --max-examples 8 --seed 1 --suppress-health-check all --no-color"
    authorization = ["--header", f"Authorization: Bearer {server.token}"]
    result = subprocess.run(
        [*command, *options.split(), *authorization],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert result.returncode == 0, result.stdout
