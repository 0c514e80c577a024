"""Builds the addresses of pages.

Names go in the query, since a browser would resolve the name `..` in a path.
"""

from datetime import datetime
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from ..core.answers.waste import WasteGrouping, WasteRow

FILTERS = ("team", "user", "package", "model", "cluster", "host")
PERIOD = ("since", "until")


def url(path: str, /, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, doseq=True)
    return f"{path}?{query}" if query else path


class Links:
    """Links from one page, which keep what its address says."""

    def __init__(self, path: str, query: QueryParams) -> None:
        self._path, self._query = path, query

    def during(self, since: datetime, until: datetime) -> "Links":
        """Return these links for another period."""
        period = {"since": f"{since:%Y-%m-%dT%H:%M}", "until": f"{until:%Y-%m-%dT%H:%M}"}
        return Links(self._path, QueryParams({**self._query, **period}))

    def here(self, /, **changes: object) -> str:
        """Link to this page's first rows, with some parameters changed, or dropped with None."""
        current = {name: self._query.getlist(name) for name in self._query if name != "offset"}
        return url(self._path, **current | changes)

    def to(self, path: str, **parameters: object) -> str:
        """Link to another page, for the same period."""
        return url(path, **self._kept(PERIOD) | parameters)

    def within(self, path: str, **parameters: object) -> str:
        """Link to another page, for the same period and filters."""
        return self.to(path, **self._kept(FILTERS) | parameters)

    def to_waste_row(self, by: WasteGrouping, row: WasteRow) -> str:
        """Link to the page whose totals are those of a row of `waste`."""
        if by not in ("workflow", "job"):
            return self.here(by=None, **{by: row.name or ""})
        if by == "job" and row.name:
            return self.to("/job", job=row.name, user=row.user or "", cluster=row.cluster or "")
        return self.within("/workflow", workflow=row.workflow, user=row.user or "")

    def _kept(self, names: tuple[str, ...]) -> dict[str, object]:
        return {name: self._query.get(name) for name in names}
