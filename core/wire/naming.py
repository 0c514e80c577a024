"""What an import and the server exchange to name Slurm jobs whose time is stored already."""

from typing import Annotated

from msgspec import Meta, Struct

from ..records import Owner
from .batch import Moment, Name

IMPORTED = "prometheus"  # the source of time that was imported, which no replayed file has
MOST_JOBS = 500  # in one request or answer


class UnnamedJob(Struct, kw_only=True):
    """The imported time of a job of which only the number is known, under one label set."""

    # The id of the label set. It needs 63 bits, which a JavaScript number does not hold
    labels: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    owner: Owner  # What is known so far. Its number stands for its workflow
    host: Name  # One of its hosts
    first_seen: Moment  # When it was first seen, in Unix seconds
    last_seen: Moment  # When it was last seen, in Unix seconds


class Naming(Struct):
    """The owner that an `UnnamedJob`'s time is to be filed under."""

    labels: Annotated[int, Meta(ge=0, le=2**63 - 1)]  # As in UnnamedJob
    owner: Owner  # The owner, with at least its job and its workflow


class WholeHost(Struct):
    """A stretch in which one job had all of a host's GPUs."""

    host: Name  # As in Host
    start: Moment  # The start, in Unix seconds
    end: Moment  # The end, not included
    owner: Owner  # As in Naming


class Namings(Struct):
    # Owners for jobs of which only the number is known
    jobs: Annotated[list[Naming], Meta(max_length=MOST_JOBS)] = []
    # Owners for imported time that has none
    hosts: Annotated[list[WholeHost], Meta(max_length=MOST_JOBS)] = []


class Named(Struct):
    jobs: int  # How many jobs' time was moved
