"""Every page, as one router for `api.app.create_app`."""

from fastapi import APIRouter

from . import assets, fleet, hosts, kernels, perfetto, reference, signin, traces, workflow

router = APIRouter()
for module in (assets, signin, fleet, workflow, traces, perfetto, kernels, hosts, reference):
    router.include_router(module.router)
