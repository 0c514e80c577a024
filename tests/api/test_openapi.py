import subprocess
import sys
from pathlib import Path

from tests.support.batches import batch, send, use


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(database, server, tmp_path):
    send(server, batch(use("0", sm_active=0.2, sm_occupancy=0.1)))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = (
        "--checks not_a_server_error,response_schema_conformance --phases fuzzing --max-examples 8 --seed 1"
    )
    (tmp_path / "schemathesis.toml").write_text("[parameters]\nwait_s = 0")  # or each long poll would wait
    options += " --suppress-health-check all --no-color"
    authorization = ["--header", f"Authorization: Bearer {server.token}"]
    result = subprocess.run(
        [*command, *options.split(), *authorization],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert result.returncode == 0, result.stdout
