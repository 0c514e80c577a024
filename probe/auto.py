"""Importing this module makes the job traceable. Until the job imports torch, next to nothing is loaded."""

import sys

from . import unpatched  # noqa: F401 (it must load before the job can patch anything)

TYPE_CHECKING = False  # importing typing would cost more than all the rest
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def _attach(torch: "ModuleType") -> None:
    try:
        from .tracing.tracer import attach

        attach(torch)
    except Exception:
        return  # the job goes on, untraceable


class _TorchWatcher:
    """Attaches as `import torch` returns, before the job can start a profiler of its own."""

    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "torch" or self.searching:
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = None if name in sys.modules else find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader and hasattr(spec.loader, "exec_module"):
            loader, execute = spec.loader, spec.loader.exec_module

            def execute_and_attach(module: "ModuleType") -> None:
                execute(module)
                if module.__name__ == "torch":
                    vars(loader).pop("exec_module", None)
                    _attach(module)

            loader.exec_module = execute_and_attach
        return spec


if "torch" in sys.modules:
    _attach(sys.modules["torch"])
else:
    sys.meta_path.insert(0, _TorchWatcher())
