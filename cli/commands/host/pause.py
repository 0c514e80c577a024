"""`warpwatch pause`: has this host's daemon let go of the GPUs."""

from typing import Annotated

from typer import Argument, Option

from ....core import display
from ....core.settings import SYSTEM_SOCKET, load_settings
from ....core.times import parse_duration
from ....daemon.local_socket import request
from ...command import new_app
from ...render.terminal import say

app = new_app()


@app.command()
def pause(
    duration: Annotated[
        str, Argument(metavar="[DURATION]", help="How long, such as 10m. 0 resumes.")
    ] = "10m",
    gpu: Annotated[list[str] | None, Option(help="Only this GPU's counters, by index or UUID.")] = None,
) -> None:
    """Let go of the GPUs for a while, for a profiler, a reset or a MIG change.

    Root and the daemon's user release NVML and CUPTI. Anyone else pauses the counters of their own jobs' GPUs.
    """
    settings = load_settings()
    seconds = 0 if duration == "0" else parse_duration(duration)
    personal = settings.socket or settings.socket_path.exists() or not SYSTEM_SOCKET.exists()
    message = {"type": "pause", "seconds": seconds, "gpus": gpu or []}
    gpus = request(settings.socket_path if personal else SYSTEM_SOCKET, message)["gpus"]
    what = f"the counters of {', '.join(gpus)}" if gpus else "all sampling"
    say(
        f"Paused {what} for {display.duration(seconds)}; that time counts as unmeasured."
        if seconds
        else f"Resumed {what}."
    )
