"""Prints owners' exemptions."""

from ....core.answers.notices import OwnerExemption, OwnerExemptions
from ..terminal import print_table, say


def describe_exempt(exemption: OwnerExemption) -> str:
    return f"{exemption.user}'s {exemption.work}"


def print_exemptions(exemptions: OwnerExemptions) -> None:
    if not exemptions.rows:
        say("No exemption is set. `warpwatch exempt add` sets one.")
        return
    print_table(
        ["ID", "USER", "EXEMPT", "UNTIL", "REASON"],
        ([each.id, each.user, each.work, str(each.until), each.reason] for each in exemptions.rows),
    )
