import importlib
import sys

from warpwatch.core.answers.meanings import comment_on, meaning

SOURCE = """
class Base:
    beside: str = "# no comment"  # Beside it (0 to 1; null if unknown)
    bare: int
    # Above it (or so),
    # on two lines
    above: int
    long: tuple[
        int, int
    ]  # After its last line

class Derived(Base):
    bare: int  # Said anew
"""


def test_comments_are_found_beside_and_above_own_and_inherited_fields(tmp_path, monkeypatch):
    (tmp_path / "commented.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("commented")
    assert [comment_on(module.Derived, name) for name in ("beside", "bare", "above", "long")] == [
        "Beside it (0 to 1; null if unknown)",
        "Said anew",
        "Above it (or so), on two lines",
        "After its last line",
    ]
    assert comment_on(module.Base, "bare") == ""
    assert meaning(module.Base, "beside") == "Beside it."
    assert meaning(module.Base, "above") == "Above it (or so), on two lines."
    del sys.modules["commented"]
