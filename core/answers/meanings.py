"""Reads what a field means from the comment on it, for the API's reference and the pages' tooltips.

The comment follows the field, or stands on the lines above it. A closing parenthesis gives the range and what null
means. `As in Figures` takes the comment of that type's field of the same name. Comments cost a daemon nothing.
"""

import ast
import inspect
import io
import re
import sys
import tokenize
from functools import cache


def comment_on(kind: type, field: str) -> str:
    """Return the comment on a type's own or inherited field, which is empty if there is none."""
    owner = next(each for each in kind.__mro__ if field in inspect.get_annotations(each))
    return _comments(owner.__module__)[owner.__name__, field]


@cache
def meaning(kind: type, field: str) -> str:
    """Return a field's comment as a sentence for people, without its closing parenthesis."""
    return re.sub(r" \([^()]*\)$", "", comment_on(kind, field)) + "."


@cache
def _comments(module: str) -> dict[tuple[str, str], str]:
    source = inspect.getsource(sys.modules[module])
    trailing, alone = {}, {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            found = alone if token.line.lstrip().startswith("#") else trailing
            found[token.start[0]] = token.string.removeprefix("#").strip()

    def text(field: ast.AnnAssign) -> str:
        first = field.lineno
        while first - 1 in alone:
            first -= 1
        return trailing.get(field.end_lineno) or " ".join(alone[line] for line in range(first, field.lineno))

    return {
        (kind.name, ast.unparse(field.target)): text(field)
        for kind in ast.parse(source).body
        if isinstance(kind, ast.ClassDef)
        for field in kind.body
        if isinstance(field, ast.AnnAssign)
    }
