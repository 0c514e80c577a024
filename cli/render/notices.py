"""Prints notices, and the exemptions that owners have set."""

from collections import Counter
from collections.abc import Sequence

from ...core import display
from ...core.answers.notices import Notice, Notices, OwnerExemption, OwnerExemptions, Round
from .terminal import print_table, say, say_if_more


def print_round(done: Round) -> None:
    """Print what went, or for a dry run the whole of what would."""
    if not done.rows:
        say("Nothing is due.")
    elif done.dry_run:
        _print_whole(done.rows)
        going = sum(notice.state != "failed" for notice in done.rows)
        say(f"A dry run: {going:,} of {len(done.rows):,} would go, and nothing was sent.")
    else:
        _print_rows(done.rows)
        states = Counter(notice.state for notice in done.rows)
        say(
            f"Sent: {states['sent']:,}. To be tried again: {states['pending']:,}. Failed: {states['failed']:,}."
        )


def print_notices(notices: Notices, offset: int, *, full: bool) -> None:
    if not notices.total:
        say("There are no notices. `warpwatch notify --dry-run` shows what is due.")
        return
    (_print_whole if full else _print_rows)(notices.rows)
    say_if_more(notices.rows, offset, notices.total)


def _print_rows(notices: Sequence[Notice]) -> None:
    print_table(
        ["TIME (UTC)", "KIND", "STATE", "OWNER", "TO", "SUBJECT"],
        (
            [
                display.moment(each.sent or each.created),
                each.kind,
                each.state,
                each.owner,
                each.to or display.DASH,
                each.subject,
            ]
            for each in notices
        ),
    )
    for line in dict.fromkeys(f"{each.owner}: {each.problem}" for each in notices if each.problem):
        say(line)


def _print_whole(notices: Sequence[Notice]) -> None:
    for each in notices:
        say(f"To: {each.to or display.DASH} ({each.owner}; {each.kind}, {each.state})")
        if each.problem:
            say(f"Problem: {each.problem}")
        for line in (f"Subject: {each.subject}", "", *each.body.splitlines(), "-" * 40):
            say(line)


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
