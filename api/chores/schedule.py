"""Lists every chore, with how often it runs."""

import asyncio
import time

from ...core.times import DAY, MINUTE
from ..notices.rounds import round_every_s, send_due
from ..services import Services
from ..store.retention import backfill, expire
from ..store.traces.targets import forget_gone_hosts
from ..store.usage.judging import judge_older_rows
from ..tracing import files
from ..tracing.dispatcher import LOOK_EVERY_S
from .periodic_traces import ROUND_S, queue_periodic_traces
from .runner import Chore


async def _answer_polls(services: Services) -> None:
    await services.tracing.dispatcher.tend_polls()


async def _expire_usage(services: Services) -> None:
    await asyncio.to_thread(expire, services.store, services.settings)


async def _fill_rollups(services: Services) -> bool:
    store = services.store
    return await asyncio.to_thread(lambda: judge_older_rows(store) or backfill(store))


async def _expire_traces(services: Services) -> None:
    await asyncio.to_thread(files.sweep, services.store, services.settings)
    await services.database.write(forget_gone_hosts, time.time() - DAY)


async def _trace_periodically(services: Services) -> None:
    if await asyncio.to_thread(queue_periodic_traces, services.store, services.settings.trace_every or 0):
        await services.tracing.dispatcher.wake_hosts_with_orders()


async def _send_notices(services: Services) -> bool:
    return (await asyncio.to_thread(send_due, services.store, services.settings, services.stopping)).more


CHORES = (
    Chore("answer polls", lambda _: LOOK_EVERY_S, _answer_polls, fleet_wide=False),
    Chore("expire usage", lambda _: 10 * MINUTE, _expire_usage),
    Chore("send notices", round_every_s, _send_notices),
    Chore("fill rollups", lambda _: MINUTE, _fill_rollups),
    Chore("expire traces", lambda settings: min(10 * MINUTE, settings.keep_traces), _expire_traces),
    Chore(
        "trace periodically",
        lambda settings: settings.trace_every and min(ROUND_S, settings.trace_every),
        _trace_periodically,
    ),
)
PER_SERVER_CHORES = tuple(chore for chore in CHORES if not chore.fleet_wide)
