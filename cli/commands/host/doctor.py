"""`warpwatch doctor`: checks this host's set-up."""

from typer import Exit

from ....core.settings import load_settings
from ....diagnostics.doctor.host import check_host
from ....diagnostics.doctor.link import check_link
from ...command import JsonFlag, new_app
from ...render.terminal import print_json, say

app = new_app()


@app.command()
def doctor(json: JsonFlag = False) -> None:
    """Check this host's driver, GPUs, permissions, server and spool, and say how to fix each problem.

    It runs no kernel, takes no counters and changes nothing. It exits with 1 if any check fails.
    """
    settings = load_settings()
    checks = [*check_host(settings), *check_link(settings)]
    healthy = all(check.state != "failed" for check in checks)
    if json:
        print_json({"healthy": healthy, "checks": checks})
    else:
        width = max(len(check.name) for check in checks)
        for check in checks:
            say(f"{check.state:<7}  {check.name:<{width}}  {check.detail}")
            for number, line in enumerate(check.remedy.splitlines()):
                say(f"{'':<{width + 11}}{'  ' if number else '->'} {line}")
    if not healthy:
        raise Exit(1)
