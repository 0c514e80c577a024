"""Handles requests to pause sampling, and decides who may pause which GPUs."""

import logging
import os
from typing import Annotated

import msgspec

from ..core.errors import BadInput, Forbidden
from ..core.records import Holder, Owner
from ..core.times import DAY, HOUR
from ..probe.wire import Message
from .local_socket import Peer
from .sampler import Sampler

LONGEST_FOR_USERS_S = 4 * HOUR

log = logging.getLogger(__name__)


class PauseRequest(msgspec.Struct):
    """What `warpwatch pause` sends."""

    seconds: Annotated[float, msgspec.Meta(ge=0, le=7 * DAY)]  # 0 resumes
    gpus: list[str] = []  # indexes or UUIDs


def pause(sampler: Sampler, peer: Peer, message: Message) -> Message:
    """Pause what the request names, if this peer may.

    The operator may release both libraries. A job's owner may pause the counters of GPUs that are theirs alone.
    """
    try:
        request = msgspec.convert(message, PauseRequest)
    except msgspec.ValidationError as error:
        raise BadInput(f"a pause lasts up to 7d: {error}") from error
    gpus = [sample.gpu for sample in sampler.latest.samples]
    names = [{str(gpu.index), gpu.uuid, gpu.parent} for gpu in gpus]
    if unknown := set(request.gpus).difference(*names):
        raise BadInput(f"this host has no GPU {min(unknown)!r}", "give an index or UUID from `nvidia-smi -L`")
    named = [gpu.uuid for gpu, known in zip(gpus, names, strict=True) if known & set(request.gpus)]
    operator = peer.uid in (0, os.geteuid())
    chosen = (named or None) if operator else _of_user(sampler, peer, request.seconds, named)
    sampler.monitor.pause(request.seconds, chosen)
    log.info("uid %d paused %s for %g s", peer.uid, ", ".join(chosen or ["all GPUs"]), request.seconds)
    return {"type": "paused", "gpus": chosen}


def _of_user(sampler: Sampler, peer: Peer, seconds: float, named: list[str]) -> list[str]:
    if seconds > LONGEST_FOR_USERS_S:
        raise Forbidden(
            f"a job's owner may pause for up to {LONGEST_FOR_USERS_S // HOUR}h", "ask for less, or use sudo"
        )
    identity = sampler.attribution.identify(peer.pid)
    holders = sampler.latest.holders
    own = [
        uuid
        for uuid in holders
        if identity and holders[uuid] and all(_is(identity.owner, h) for h in holders[uuid])
    ]
    if not own or not set(named) <= set(own):
        raise Forbidden(
            "you may pause only GPUs that your jobs hold alone", "start the job first, or use sudo"
        )
    return named or own


def _is(caller: Owner, holder: Holder) -> bool:
    owner = holder.owner
    return caller.user == owner.user and bool(caller.user or (caller.job and caller.job == owner.job))
