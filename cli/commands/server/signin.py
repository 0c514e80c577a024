"""`warpwatch signin` prints a link that signs a browser in."""

from ....core.errors import Unavailable
from ....core.process.home import running_server
from ....core.settings import load_settings
from ....core.wire.access import SignInLink
from ...command import new_app
from ...connect import SERVICE_HOME
from ...render.admin import print_link

app = new_app()


@app.command()
def signin() -> None:
    """Print a link to the dashboards, with your role. It works once, within ten minutes."""
    settings = load_settings()
    if (client := running_server(settings, for_person=True)) is None:
        raise Unavailable(
            f"no server runs from {settings.home}",
            "start one with `warpwatch up`, or name one in WARPWATCH_SERVER. "
            f"For the system service, run this as root with WARPWATCH_HOME={SERVICE_HOME}",
        )
    print_link(client.url, client.post("/signin-links", SignInLink, None))
