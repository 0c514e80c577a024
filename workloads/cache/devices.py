"""Choose a device, wait for it, and check that the host has enough memory."""

import os

import torch

from ...core.display import size
from ...core.errors import BadInput, TooLarge, Unavailable

CPU = torch.device("cpu")


def pick_device(name: torch.device | str = "auto") -> torch.device:
    """Return the named device, by default the GPU if there is one. The CPU is always the object `CPU`."""
    text = str(name).strip().lower()
    if text == "auto":
        text = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = f"cuda:{text}".partition(":") if text.isdecimal() else text.partition(":")
    if kind == "cpu":
        return CPU
    if kind != "cuda" or (number and not number.isdecimal()):
        raise BadInput(f"{str(name)!r} is not a device", "use auto, cpu, cuda or cuda:N")
    if int(number or 0) >= torch.cuda.device_count():
        raise Unavailable(
            f"torch sees {torch.cuda.device_count()} GPUs, so there is no {text}", "try --device cpu"
        )
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def wait_for(device: torch.device) -> None:
    """Wait until the device's current stream has finished its work."""
    if device is not CPU:
        torch.cuda.current_stream(device).synchronize()


def require_memory(needed: int, remedy: str) -> None:
    """Raise `TooLarge` with this remedy if the host has fewer bytes of memory than are needed."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise TooLarge(
            f"this needs about {size(needed)} of memory and the host has {size(installed)}", remedy
        )
