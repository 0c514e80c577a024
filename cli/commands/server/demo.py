"""`warpwatch demo` serves a simulated fleet to explore."""

from typing import Annotated

from typer import Option

from ....core.settings import load_settings
from ... import options
from ...command import new_app

app = new_app()


@app.command()
def demo(
    port: options.Port = None,
    bind: options.Bind = None,
    gpus: Annotated[int, Option(help="The simulated fleet's size.", min=1, max=10_000)] = 256,
    jobs: Annotated[bool, Option(help="Start two small real training jobs, if PyTorch is installed.")] = True,
) -> None:
    """Explore a week of a simulated fleet, beside this host's real GPUs and jobs. Nothing is kept."""
    settings = load_settings(port=port, bind=bind)
    from ...demo.server import run_demo  # after the options, so that --help is quick

    run_demo(settings, gpus, jobs)
