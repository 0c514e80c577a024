import shutil

import pytest
from playwright.sync_api import expect

from tests.support.pages import PHONE, chromium, sign_in
from warpwatch.dashboards.glossary import TERMS

expect.set_options(timeout=60_000)


def test_a_tooltip_is_its_fields_comment_without_the_range():
    assert TERMS["sm_efficiency"].meaning == "Share of time in which the average SM had at least one warp."
    assert all(len(term.meaning) > 10 and not term.meaning.startswith("As in") for term in TERMS.values())


@pytest.mark.skipif(not shutil.which("chromium"), reason="install chromium")
def test_an_operation_is_found_read_and_tried_on_a_phone_under_the_content_policy(server):
    with chromium() as browser:
        page, problems = browser.new_page(viewport=PHONE), []
        page.set_default_timeout(60_000)
        sign_in(page, server)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(server.url) or problems.append(sent.url))
        page.goto(f"{server.url}/docs")
        page.get_by_label("Search").fill("get totals")
        operation = page.locator(".opblock")
        expect(operation).to_have_count(1)
        operation.locator(".opblock-summary-control").click()
        for text in ("Needs the role viewer, user or admin", '"currency": "USD"', '"remedy": "slow down'):
            expect(operation).to_contain_text(text)
        operation.get_by_role("tab", name="Schema").first.click()
        expect(operation).to_contain_text("GPU hours in which nothing ran")
        operation.get_by_role("button", name="Try it out").click()
        operation.get_by_role("button", name="Execute").click()
        expect(operation.locator(".live-responses-table")).to_contain_text('"gpu_hours": 0')
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        page.get_by_label("Search").fill("post exemptions")
        operation.locator(".opblock-summary-control", has_text="exemptions").click()
        operation.get_by_role("button", name="Try it out").click()
        assert problems == []
        operation.get_by_role("button", name="Execute").click()  # which needs the session's CSRF token
        expect(operation.locator(".live-responses-table")).to_contain_text(
            "no user has a workflow 'notebook'"
        )
