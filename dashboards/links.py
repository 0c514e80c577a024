"""Builds the addresses of pages.

Names go in the query, since a browser would resolve the name `..` in a path.
"""

from urllib.parse import urlencode

from fastapi import Request

FILTERS = ("team", "user", "package", "model", "cluster", "host")
PERIOD = ("since", "until")


def url(path: str, /, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, doseq=True)
    return f"{path}?{query}" if query else path


class Links:
    def __init__(self, request: Request) -> None:
        self._path, self._query = request.url.path, request.query_params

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

    def _kept(self, names: tuple[str, ...]) -> dict[str, object]:
        return {name: self._query.get(name) for name in names}
