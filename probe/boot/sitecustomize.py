"""Python runs this at start-up when its folder is on PYTHONPATH. It must parse even on Python 2."""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def _load_probe():  # noqa: ANN202
    # The real path keeps a long job on the version it started with when the daemon is upgraded.
    published = os.path.join(HERE, "warpwatch_probe")
    package = type(sys)("warpwatch_probe")
    package.__path__ = [os.path.realpath(published) if os.path.isdir(published) else os.path.dirname(HERE)]
    package.__spec__ = type(__spec__)(package.__name__, None, is_package=True)
    if sys.modules.setdefault(package.__name__, package) is package:
        __import__("warpwatch_probe.auto")


def _run_the_one_we_hide():  # noqa: ANN202
    """Import the next `sitecustomize` on the path, which then takes this one's place."""
    ours = sys.modules.pop(__name__)
    hidden = [(at, entry) for at, entry in enumerate(sys.path) if os.path.abspath(entry) == HERE]
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        for at, entry in hidden:
            sys.path.insert(at, entry)


try:
    if sys.hexversion >= 0x03090000 and os.environ.get("WARPWATCH_PROBE") != "off":
        _load_probe()
except Exception:
    sys.modules.pop("warpwatch_probe", None)
_run_the_one_we_hide()
