"""Decides what a user of a private server may see. `api.store.access.sight` then holds every query to that."""

from msgspec.structs import replace

from ..core.errors import Forbidden
from ..core.process.client import API
from ..core.rules import Rules
from ..core.wire.access import Caller
from .services import Services
from .store.access.sight import Sight
from .store.usage.labels import read_rules

# A collector's message may name any job, and gauges of one user's rows would pass for the fleet's.
_CLOSED = ("/hosts", f"{API}/hosts", "/metrics")


async def with_privacy(caller: Caller, services: Services, route: str) -> Caller:
    """Mark a caller from whom other users' rows are hidden, and refuse them a route that cannot hide those."""
    if not (services.is_private and caller.role == "user"):
        return caller
    if route.startswith(_CLOSED):
        raise Forbidden(
            "this server is private, and shows its hosts only to admins and viewers", "ask an admin"
        )
    rules = await services.database.read(read_rules)
    return replace(caller, private=True, leads=rules.led_by(caller.subject))


def sight_of(caller: Caller) -> Sight | None:
    return Sight(caller.subject, caller.leads) if caller.private else None


def rules_for(caller: Caller, rules: Rules) -> Rules:
    """Return the rules that the caller may read. A rename may name anybody's workflow, so a user gets none."""
    if not caller.private:
        return rules
    return Rules(
        teams={
            user: team for user, team in rules.teams.items() if user == caller.subject or team in caller.leads
        },
        leads={team: [caller.subject] for team in caller.leads},
        currency=rules.currency,
        price=rules.price,
        exempt=[each for each in rules.exempt if each.user == caller.subject or each.team in caller.leads],
    )
