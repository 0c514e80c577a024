"""The Hosts page in real Chromium."""

import shutil
import time
from contextlib import closing

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.support.batches import send
from tests.support.daemons import CARDS, daemon_run, instances
from tests.support.pages import LAPTOP, chromium, sign_in
from warpwatch.api.store.db.database import Store, database_url
from warpwatch.api.store.usage.hosts import store_hosts
from warpwatch.core.records import Health
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.batch import Xid

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="install chromium")
expect.set_options(timeout=60_000)


def test_cards_xids_and_a_host_that_dies_while_the_page_is_open(server):
    (mig,) = daemon_run("mig", 0, 5, [*instances(CARDS[0], 5), *instances(CARDS[1], 5)], stopped=False)
    (worn,) = daemon_run("worn", 0, 5, CARDS[2:], stopped=False)
    mig.status.health = [Health(collector="nvml", state="ok")]
    send(server, mig, replace(worn, xids=[Xid(int(time.time()), CARDS[2].uuid, 48)]))
    with chromium() as browser, closing(Store(database_url(load_settings()))) as store:
        page = browser.new_page(viewport=LAPTOP)
        page.clock.install()
        sign_in(page, server)
        page.goto(f"{server.url}/hosts")
        expect(page.get_by_role("cell", name="2 × H100", exact=True)).to_be_visible()
        page.get_by_role("link", name="48", exact=True).click()
        expect(page.get_by_role("link", name="mig", exact=True)).to_have_count(0)
        expect(page.get_by_role("cell", name="Memory had an error").last).to_be_visible()

        page.goto(f"{server.url}/hosts?host=mig")
        expect(page.locator(".badge.ok")).to_have_count(2)
        with store.write() as connection:
            store_hosts(connection, [mig], {}, time.time() - 600)
        page.clock.fast_forward(15_000)
        expect(page.locator(".badge.silent")).to_be_visible()
        expect(page.locator(".badge.ok")).to_have_count(0)

        page.context.set_offline(True)
        page.clock.fast_forward(15_000)
        expect(page.get_by_text("This list is out of date")).to_be_visible()
        expect(page.get_by_text("min ago")).to_have_count(0)
