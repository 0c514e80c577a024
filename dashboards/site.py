"""Lists the routers of all pages, for `api.server.serving`."""

from . import (
    assets,
    fleet,
    frame,
    hosts,
    kernels,
    notices,
    perfetto,
    reference,
    report,
    signin,
    traces,
    workflow,
)

ROUTERS = (
    assets.router,
    signin.router,
    fleet.router,
    workflow.router,
    report.router,
    traces.router,
    perfetto.router,
    kernels.router,
    hosts.router,
    notices.router,
    reference.router,
    frame.router,  # last, since it takes every other address
)
