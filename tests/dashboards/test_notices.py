import time

import pytest

from tests.support.batches import send
from tests.support.jobs import IDLE, job
from tests.support.pages import LAPTOP, chromium, sign_in
from warpwatch.core.answers.notices import OwnerExemptions, Round
from warpwatch.core.wire.access import NewToken


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport=LAPTOP)


def test_an_owner_reads_their_notices_and_exempts_a_job(inbox, server, page):
    at = int(time.time()) // 60 * 60 - 7200
    send(server, *job("<i>own", IDLE, hours=2, at=at, user="u1", job="1"))
    send(server, *job("theirs", IDLE, hours=2, at=at, user="u2", job="2"))
    server.post("/notices", Round, {})
    own = server.with_token(server.post("/tokens", NewToken, {"role": "user", "subject": "u1"}).token)
    sign_in(page, own)
    page.goto(f"{own.url}/notices")
    page.get_by_text("1 GPU unused in 1 running job").click()
    assert "Job 1 (<i>own)" in page.inner_text("main") and "theirs" not in page.content()

    page.get_by_label("Its id or name").fill("1")
    page.get_by_label("Reason").fill("<b>debugging")
    with page.expect_navigation():
        page.get_by_role("button", name="Exempt").click()
    assert [each.job for each in own.get("/exemptions", OwnerExemptions).rows] == ["1"]
    assert "<b>debugging" in page.inner_text("main")
    with page.expect_navigation():
        page.get_by_role("button", name="Remove").click()
    assert not own.get("/exemptions", OwnerExemptions).rows
