"""What a refused request is told."""

import pytest
import urllib3

from tests.support.pages import visitor_of


@pytest.mark.parametrize(
    ("path", "status", "reason", "remedy"),
    [
        ("traces/a:%20b", 404, "there is no trace 'a: b'", "it may have expired, or been deleted"),
        ("workflows?sinc=1d", 422, "'sinc' is not a parameter of this route", "did you mean 'since'?"),
        ("workflows/x?teams=a", 422, "'teams' is not a parameter of this route", "did you mean 'team'?"),
        ("traces/x?id=x", 422, "'id' is not a parameter of this route", "see /docs"),
        ("server?limit=1", 422, "'limit' is not a parameter of this route", "see /docs"),
        (
            "workflows/x?workflow=y",
            422,
            "the path names the workflow 'x', but the filter 'y'",
            "leave out `workflow`",
        ),
        (
            "comparisons/x?at=1d&workflow=",
            422,
            "the path names the workflow 'x', but the filter ''",
            "leave out `workflow`",
        ),
        ("jobs/7?job=8", 422, "the path names the job '7', but the filter '8'", "leave out `job`"),
        ("jobs/7?job=7", 404, "no job matches job '7'", "`warpwatch jobs --since all` lists them"),
        ("jobs?limit=0", 422, "limit: Input should be greater than or equal to 1", ""),
    ],
)
def test_a_refusal_has_its_reason_and_remedy_apart(server, path, status, reason, remedy):
    response = visitor_of(server).request("GET", f"/api/v1/{path}")
    detail = f"{reason}: {remedy}" if remedy else reason
    assert (response.status, response.json()) == (
        status,
        {"detail": detail, "reason": reason, "remedy": remedy},
    )


def test_a_wrong_method_is_told_the_right_ones(server):
    response = urllib3.request("DELETE", f"{server.url}/api/v1/rules")
    assert (response.status, response.headers["allow"]) == (405, "GET, PUT")
    assert response.json()["remedy"] == "use GET, PUT"
