"""Turn C++ symbols into their declarations, in bounded time and memory.

Back-references can make a short symbol expand without end, and the demangler cannot be interrupted. So this file also
runs as a program of its own, under limits, and must import nothing of the package.
"""

import resource
import sys
from collections.abc import Iterable, Iterator

LONGEST_MANGLED = 8192  # the demangler recurses without a limit
LONGEST_DEMANGLED = 2**16
MOST_DEMANGLED = 2**25  # characters, of all names together
_LIMITS = {resource.RLIMIT_DATA: 96 << 20, resource.RLIMIT_CPU: 3, resource.RLIMIT_CORE: 0}
_MOST_CRASHES = 3


def demangle(names: Iterable[str]) -> dict[str, str]:
    """Return the declarations of those names that are symbols, as far as the limits allow."""
    symbols = [name for name in names if _is_symbol(name)]
    if resource.getrlimit(resource.RLIMIT_NPROC)[0] == 0:  # the server's analysis, which has its own limits
        return dict(zip(symbols, _declarations(symbols), strict=False))
    found = {}
    for _ in range(_MOST_CRASHES):
        if not symbols:
            break
        declarations, crashed = _in_own_process(symbols)
        found |= zip(symbols, declarations, strict=False)
        symbols = symbols[len(declarations) + 1 :] if crashed else []
    return found


def _is_symbol(name: str) -> bool:
    return name.startswith("_Z") and len(name) <= LONGEST_MANGLED and name.isprintable()


def _in_own_process(symbols: list[str]) -> tuple[list[str], bool]:
    """Return the first symbols' declarations, and whether the next symbol ended the process."""
    import subprocess  # late, since most traces have no mangled name

    ended = subprocess.run(
        [sys.executable, "-P", __file__], input="\n".join(symbols).encode(), capture_output=True, check=False
    )
    return ended.stdout.decode(errors="replace").split("\n")[:-1], ended.returncode != 0


def _declarations(symbols: list[str]) -> Iterator[str]:
    import pycxxfilt

    room = MOST_DEMANGLED
    for symbol in symbols:
        try:
            found = pycxxfilt.demangle(symbol.removesuffix(".kd"))  # ROCm's mark of a kernel descriptor
        except ValueError:
            found = None
        found = found if found and len(found) <= LONGEST_DEMANGLED and "\n" not in found else symbol
        if (room := room - len(found)) < 0:
            return
        yield found


def _main() -> None:
    symbols = sys.stdin.buffer.read().decode().split("\n")
    for kind, most in _LIMITS.items():
        _, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard))
    for declaration in _declarations(symbols):
        sys.stdout.buffer.write(f"{declaration}\n".encode())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main()
