"""Lists the routers of all pages, for `api.server.serving`."""

from . import assets, fleet, hosts, kernels, notices, perfetto, reference, signin, traces, workflow

ROUTERS = (
    assets.router,
    signin.router,
    fleet.router,
    workflow.router,
    traces.router,
    perfetto.router,
    kernels.router,
    hosts.router,
    notices.router,
    reference.router,
)
