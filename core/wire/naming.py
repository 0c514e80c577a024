"""What an import and the server exchange to name Slurm jobs whose time is stored already."""

from typing import Annotated

from msgspec import Meta, Struct

from ..records import Owner
from .batch import Moment, Name

IMPORTED = "prometheus"  # the source of time that was imported, which no replayed file has
MOST_JOBS = 500  # in one request or answer


class UnnamedJob(Struct, kw_only=True):
    """The imported time of a job of which only the number is known, under one label set."""

    labels: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    owner: Owner
    host: Name  # one of its hosts
    first_seen: Moment
    last_seen: Moment


class Naming(Struct):
    """The owner that an `UnnamedJob`'s time is to be filed under."""

    labels: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    owner: Owner


class WholeHost(Struct):
    """A stretch in which one job had all of a host's GPUs."""

    host: Name
    start: Moment
    end: Moment
    owner: Owner


class Namings(Struct):
    jobs: Annotated[list[Naming], Meta(max_length=MOST_JOBS)] = []
    hosts: Annotated[list[WholeHost], Meta(max_length=MOST_JOBS)] = []


class Named(Struct):
    jobs: int  # whose time was moved
