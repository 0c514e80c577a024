import fcntl
import time

import pytest

from warpwatch.core.errors import BadInput
from warpwatch.core.process.home import Address, admin_token, advertise, running_server
from warpwatch.core.settings import load_settings


def test_a_server_is_found_although_a_command_looked_as_it_started(monkeypatch):
    settings = load_settings()
    with (settings.make_home() / "server.json").open("w") as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        monkeypatch.setattr(time, "sleep", lambda _: looking.close())
        with advertise(settings, Address("http://127.0.0.1:1")):
            assert running_server(settings).url == "http://127.0.0.1:1"
    assert running_server(settings) is None


def test_an_emptied_token_file_is_no_token():
    settings = load_settings()
    (settings.make_home() / "admin.token").write_text("\n")
    with pytest.raises(BadInput, match="is empty"):
        admin_token(settings)
