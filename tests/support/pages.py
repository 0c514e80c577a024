"""Reads the dashboards, with and without a browser."""

import html
import json
import re
import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import urllib3

LAPTOP = {"width": 1366, "height": 768}
PHONE = {"width": 360, "height": 740}


class Visitor:
    """Keeps a cookie as a browser would, but follows no redirect."""

    def __init__(self, url, **headers):
        self.url, self.headers = url, headers

    def request(self, method, path, headers=None, **options):
        sent = self.headers | (headers or {})
        response = urllib3.request(
            method, self.url + path, headers=sent, redirect=False, timeout=60, **options
        )
        if cookie := response.headers.get("set-cookie"):
            self.headers = self.headers | {"Cookie": cookie.partition(";")[0]}
        return response

    def submit(self, path, headers=None, **fields):
        return self.request("POST", path, headers, body=urlencode(fields))

    def page(self, path, status=200, **query):
        response = self.request("GET", path, fields=query)
        assert response.status == status, response.data.decode()
        return response.data.decode()

    def text(self, path, status=200, **query):
        return text_of(self.page(path, status, **query))


def visitor_of(client):
    return Visitor(client.url, Authorization=f"Bearer {client.token}")


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def link(page, label):
    """The address of the first link with this text, without its anchor."""
    return html.unescape(re.search(rf'<a [^>]*?href="([^"#]*)[^>]*>{re.escape(label)}</a>', page)[1])


def figures_of(page):
    """By the start of their descriptions."""
    found = re.findall(r'aria-label="([^"]*)" data-figure="([^"]*)"', page)
    return {label.split()[0]: json.loads(html.unescape(figure)) for label, figure in found}


@contextmanager
def chromium():
    """It resolves no name, so nothing can leave this machine."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        with closing(
            playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rules])
        ) as browser:
            yield browser


def sign_in(page, client):
    page.goto(f"{client.url}/signin")
    page.get_by_label("Token").fill(client.token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def drawn(chart):
    """Charts are drawn once they are near the window."""
    chart.scroll_into_view_if_needed()
    chart.and_(chart.page.locator("[data-drawn]")).wait_for()
    return chart
