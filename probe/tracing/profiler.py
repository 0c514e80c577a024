"""Starts and stops torch's profiler without a word on the job's stderr.

That takes a few C++ symbols, since Python has no switch for it. A torch that lacks one prints its line.
Stopping and exporting stay with the bindings although they hold the GIL: through ctypes, a C++ exception
would abort the job.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from ctypes import c_bool, c_int32, c_uint64, c_void_p
from typing import Any

from ..unpatched import thread

# A mangled name spells out the arguments, so a function whose arguments have changed is not found.
_STATE = "_ZN5torch8profiler4impl17ProfilerStateBase3getEb"
_REMOVE_CALLBACK = "_ZN5torch8profiler4impl17ProfilerStateBase14removeCallbackEv"
_KINETO = "_ZN9libkineto3apiEv"
_LOG_LEVEL = "_ZN9libkineto6Logger14severityLevel_E"
_BLOCK_COUNTER = (  # of the blocks in which torch keeps the operators that it records
    "_ZZN5torch8profiler4impl19ThreadLocalSubqueue14TorchOpStorage10EventBlockINS1_21KinetoObserverContext"
    "5EventELm512EEC4EvE8counter_"
)
_OPERATORS_PER_BLOCK = 512
_SILENT = 6  # above "USDT", the level of Kineto's start and stop lines
_REGISTERED_THREAD_AT = 24  # in LibkinetoApi, as torch's include/kineto/libkineto.h has it


class Profiler:
    """torch's profiler, to be started and stopped on one thread. `importer` is the thread that imported torch."""

    def __init__(self, torch: Any, importer: int, *, gpu: bool, shapes: bool, stacks: bool) -> None:
        self._autograd, self._importer = torch.autograd, importer
        config = _for_all_threads(torch, stacks)
        self.sees_operators = config is not None
        # Otherwise torch makes up an end for them.
        self.marks_unfinished = getattr(config, "trace_only", False)
        self._profile = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device="cuda" if gpu else None,
            record_shapes=shapes,
            with_stack=stacks,
            experimental_config=config,
        )
        self._library = _torch_library()

    def start(self) -> None:
        with self._as_importer():
            self._profile._prepare_trace()  # not silenced, since this is where CUPTI says why it failed
        with self._silence():
            self._profile._start_trace()

    def stop_collecting(self) -> None:
        """Stop other threads from adding to the recording, since torch frees it while they may be doing so."""
        with suppress(Exception):
            if not self._has(_STATE, _REMOVE_CALLBACK):
                self._autograd._toggle_collection_dynamic(False, {self._autograd.ProfilerActivity.CPU})
            elif state := self._call(_STATE, c_bool(self.sees_operators)):
                self._call(_REMOVE_CALLBACK, state)

    def stop(self) -> None:
        self._profile.use_device = None  # or torch synchronises this thread, which makes a context on GPU 0
        with self._silence():
            self._profile.__exit__(None, None, None)

    def export(self, path: str) -> None:
        with self._silence():
            self._profile.export_chrome_trace(path)

    def free(self) -> None:
        self._profile.kineto_results = None

    def _silence(self) -> AbstractContextManager[None]:
        if not self._has(_LOG_LEVEL):
            return nullcontext()
        return _set_meanwhile(c_int32.in_dll(self._library, _LOG_LEVEL), _SILENT)

    def _as_importer(self) -> AbstractContextManager[None]:
        """Pass for the thread that loaded Kineto, within a block.

        Kineto prints an error if it is first used on another thread than the one that loaded it.
        """
        if self._has(_KINETO) and (kineto := self._call(_KINETO).value):
            registered = c_int32.from_address(kineto + _REGISTERED_THREAD_AT)
            if registered.value == c_int32(self._importer).value:  # which shows that this is the field
                return _set_meanwhile(registered, thread.get_ident())
        return nullcontext()

    def _has(self, *symbols: str) -> bool:
        return all(hasattr(self._library, symbol) for symbol in symbols)

    def _call(self, symbol: str, *arguments: object) -> c_void_p:
        function = self._library[symbol]
        function.restype = c_void_p
        return c_void_p(function(*arguments))


def operators_recorded() -> int | None:
    """Count the operators of all this process's profiles so far, or return None if this torch does not tell."""
    if not hasattr(library := _torch_library(), _BLOCK_COUNTER):
        return None
    return c_uint64.in_dll(library, _BLOCK_COUNTER).value * _OPERATORS_PER_BLOCK


@functools.cache
def _torch_library() -> Any:
    with suppress(OSError):
        return ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
    return None


def _for_all_threads(torch: Any, stacks: bool) -> Any:
    config = torch._C._profiler._ExperimentalConfig
    with suppress(TypeError):  # `trace_only` shortens the job's pause, where torch has it
        return config(profile_all_threads=True, trace_only=not stacks)
    with suppress(TypeError):
        return config(profile_all_threads=True)
    return None


@contextmanager
def _set_meanwhile(variable: c_int32, value: int) -> Iterator[None]:
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before
