import pytest

from warpwatch.api.server import serving
from warpwatch.core.process.home import admin_token
from warpwatch.core.settings import load_settings
from warpwatch.dashboards import site


@pytest.fixture
def server(request):
    """As everywhere, but with the pages."""
    if "database" in request.fixturenames:
        request.getfixturevalue("database")
    settings = load_settings(port=0)
    with serving(settings, site.ROUTERS) as address:
        yield address.client(admin_token(settings))
