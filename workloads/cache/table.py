"""An embedding table, in memory or mapped from HPS model files."""

import mmap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ...core.errors import BadInput

ROWS_PER_WRITE = 1 << 16


@dataclass(frozen=True, eq=False)
class Table:
    """An embedding table. `vectors` has one float32 or float16 row a key. Without `keys`, a key is its row number."""

    name: str
    vectors: np.ndarray
    keys: np.ndarray | None = None
    default: float = 0.0  # fills the row of a key that the table lacks
    mapping: mmap.mmap | None = None  # the file behind `vectors`

    def __post_init__(self) -> None:
        vectors = np.ascontiguousarray(self.vectors)
        if vectors.ndim != 2 or vectors.dtype not in (np.float32, np.float16) or not vectors.size:
            raise BadInput(
                "vectors must be a float32 or float16 matrix with at least one row and column",
                "give one row a key",
            ).at(f"table {self.name}")
        object.__setattr__(self, "vectors", vectors)
        if self.keys is not None:
            object.__setattr__(self, "keys", as_keys(self.keys).reshape(-1))
            if len(self.keys) != len(vectors):
                raise BadInput(
                    f"table {self.name} has {len(self.keys)} keys for {len(vectors)} rows", "give one a row"
                )

    @property
    def rows(self) -> int:
        return len(self.vectors)

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.vectors.dtype

    @property
    def parts(self) -> tuple["Table", ...]:
        """The tables that hold the rows, as in `JoinedTables`."""
        return (self,)

    @classmethod
    def open(
        cls,
        folder: Path | str,
        width: int,
        *,
        name: str = "",
        default: float = 0.0,
        writable: bool = False,
        dtype: DTypeLike = np.float32,
    ) -> "Table":
        """Map a folder of `key` (int64) and `emb_vector` (`dtype`) files."""
        folder, dtype = Path(folder), np.dtype(dtype)
        key_file, vector_file = _map(folder / "key", False), _map(folder / "emb_vector", writable)
        rows, ragged = divmod(len(key_file), 8)
        if ragged:
            raise BadInput(
                f"{folder / 'key'} has {len(key_file)} bytes, which is not a whole number of int64 keys",
                "it may be cut short",
            )
        if len(vector_file) != rows * width * dtype.itemsize:
            fits, ragged = divmod(len(vector_file), rows * dtype.itemsize)
            remedy = "it may be cut short" if ragged else f"set embedding_vecsize_per_table to {fits}"
            raise BadInput(
                f"{folder / 'emb_vector'} has {len(vector_file)} bytes, but {rows} keys of {width} {dtype} values "
                f"need {rows * width * dtype.itemsize}",
                remedy,
            )
        vectors = np.frombuffer(vector_file, dtype).reshape(rows, width)
        return cls(name or folder.name, vectors, np.frombuffer(key_file, np.int64), default, vector_file)


class JoinedTables:
    """Tables that share a cache, as one table whose row numbers run on from each to the next."""

    keys, default = None, 0.0

    def __init__(self, parts: tuple[Table, ...]) -> None:
        kinds = sorted({f"{part.width} x {part.dtype}" for part in parts})
        if len(kinds) != 1:
            raise BadInput(
                f"tables that share a cache need one width and type, not {' and '.join(kinds) or 'no table'}",
                "make a cache for each kind",
            )
        if len({part.vectors.ctypes.data for part in parts}) < len(parts):
            raise BadInput(
                "a table is listed twice, so its rows would be cached twice",
                "list it once, with all its keys",
            )
        self.parts, self.width, self.dtype = parts, parts[0].width, parts[0].dtype
        self.name = "+".join(part.name for part in parts)
        self.starts = np.cumsum([0, *(part.rows for part in parts)])
        self.rows = int(self.starts[-1])


def as_keys(keys: object) -> np.ndarray:
    """Convert keys to an int64 array of the same shape. Unsigned keys keep their bits."""
    array = np.asarray(keys)
    if array.dtype.kind not in "iu":  # numpy makes floats of a list with keys on both sides of 2**63
        array = np.asarray(keys, object)
        for key in array.flat:
            if not (isinstance(key, int | np.integer) and type(key) is not bool and -(2**63) <= key < 2**64):
                raise BadInput(
                    f"keys must be 64-bit integers, not {key!r}", "map other keys to integers first"
                )
        array = np.array([int(key) % 2**64 for key in array.flat], np.uint64).reshape(array.shape)
    return array.astype(np.int64, order="C", copy=False)


def _map(path: Path, writable: bool) -> mmap.mmap:
    try:
        with path.open("r+b" if writable else "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
    except OSError as error:
        raise BadInput(
            f"cannot open {path} ({error.strerror})", "a table is a folder of key and emb_vector"
        ) from error
    except ValueError as error:
        raise BadInput(f"{path} is empty", "`warpwatch cache generate` writes a table to try") from error


def write_table(
    folder: Path, keys: np.ndarray, width: int, seed: int | list[int], scale: float = 1.0
) -> None:
    """Write model files of random rows between -scale and scale, in bounded memory."""
    folder.mkdir(parents=True, exist_ok=True)
    keys.tofile(folder / "key")
    random = np.random.default_rng(seed)
    with (folder / "emb_vector").open("wb") as file:
        for start in range(0, len(keys), ROWS_PER_WRITE):
            rows = random.random((min(ROWS_PER_WRITE, len(keys) - start), width), np.float32)
            ((rows * 2 - 1) * np.float32(scale)).tofile(file)
