"""Simulated GPUs behind a C stand-in for libnvidia-ml.so.1. Every change shows at once in every reader.

nvml.count = 2
nvml[0].set(pids=[job.pid], gpu_util=0.9, sm_active=0.5, sm_occupancy=0.05)
nvml[1].set(gpm=False, capability=(8, 0), minor=5)
big, small = nvml[0].partition(60, 32)
nvml[1].hang(); nvml[1].fail(LOST); nvml[1].recover(); nvml[1].xid(79)
"""

import mmap
import os
import subprocess
import time
from ctypes import Structure, addressof, c_char, c_double, c_int, c_uint, c_ulonglong, sizeof
from pathlib import Path

UNSUPPORTED, NO_PERMISSION, NO_DRIVER, NO_FUNCTION, LOST, VERSION_MISMATCH, UNKNOWN = 3, 4, 9, 13, 15, 18, 999
_HANG = -1
_PERCENT = {"graphics": 1, "sm_active": 2, "sm_occupancy": 3, "tensor_active": 5, "dram_active": 10}
_PERCENT |= {"fp64_active": 11, "fp32_active": 12, "fp16_active": 13}
_RATES = {"pcie_tx_mib_s": 20, "pcie_rx_mib_s": 21, "nvlink_rx_mib_s": 60, "nvlink_tx_mib_s": 61}
_KINDS = ("pids", "graphics_pids", "mps_pids")
_WORDS = """index part minor major_capability minor_capability sm_count gpm exclusive mig instances instance
utilization milliwatts temperature_c sm_clock_mhz clock_events process_count xid_count xids_heard numa_node"""


def build(folder, without=()):
    """Compile the library into `folder`, leaving out the functions that match `without`."""
    library, hidden = Path(folder, "libnvidia-ml.so.1"), Path(folder, "hidden.map")
    hidden.write_text(f"{{ local: {'; '.join(['none', *without])}; }};")
    options = f"-Wl,-soname,{library.name},--version-script,{hidden}"
    source = Path(__file__).with_name("nvml_standin.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", options, "-o", library, source], check=True)
    return library


class _Faulty(Structure):
    def fail(self, code=UNKNOWN, only=""):
        """Answer `code` from every function whose name contains `only`."""
        self.only, self.code = only.encode(), code

    def hang(self, only=""):
        self.fail(_HANG, only)

    def recover(self):
        self.code = 0


class Device(_Faulty):
    """A GPU or a MIG instance."""

    _fields_ = (
        ("_uuid", c_char * 96),
        ("_model", c_char * 96),
        ("code", c_int),
        ("only", c_char * 60),
        *((name, c_uint) for name in _WORDS.split()),
        ("xids", c_uint * 16),
        ("processes", c_uint * 3 * 64),
        ("memory_used", c_ulonglong),
        ("millijoules", c_double),
        ("millijoules_at", c_double),
        ("metrics", c_double * 64),
    )

    @property
    def uuid(self):
        return self._uuid.decode()

    def set(self, **values):
        """Takes `Reading`'s names and units, with None for an unsupported GPM metric; `uuid`, `model` and
        `capability`; `pids`, `graphics_pids` and `mps_pids`, each a list or {pid: SM share}; and any field.
        """
        for name, value in values.items():
            if name in _PERCENT:
                self.metrics[_PERCENT[name]] = -1 if value is None else value * 100
            elif name in _RATES:
                self.metrics[_RATES[name]] = -1 if value is None else value
            elif name in _KINDS:
                self._list(_KINDS.index(name), value if isinstance(value, dict) else dict.fromkeys(value, 0))
            elif name in ("uuid", "model"):
                setattr(self, f"_{name}", value.encode())
            elif name == "gpu_util":
                self.set(utilization=round(value * 100), graphics=value)
            elif name == "capability":
                self.major_capability, self.minor_capability = value
            elif name == "memory_used_mib":
                self.memory_used = int(value * 2**20)
            elif name == "power_w":
                now = time.monotonic()
                self.millijoules += self.milliwatts * (now - self.millijoules_at)
                self.millijoules_at, self.milliwatts = now, round(value * 1000)
            else:
                assert hasattr(self, name), name
                setattr(self, name, value)
        return self

    def _list(self, kind, shares):
        rows = [tuple(row) for row in self.processes[: self.process_count] if row[1] != kind]
        rows += [(pid, kind, round(share * 100)) for pid, share in shares.items()]
        self.processes[: len(rows)] = rows
        self.process_count = len(rows)

    def xid(self, number):
        self.xids[self.xid_count % len(self.xids)] = number
        self.xid_count += 1

    def partition(self, *sm_counts):
        """Turn MIG on, with one instance for each SM count, and return the instances."""
        parts = (Device * 8).from_address(addressof(self))[1 : 1 + len(sm_counts)]
        for part, sms in zip(parts, sm_counts, strict=True):
            uuid = f"MIG-{self.index:08x}-0000-4000-8000-{sms:06x}{part.part:06x}"
            slices = 7 if sms > 64 else 1 if sms < 28 else (sms + 1) // 16
            model = f"{self._model.decode()} MIG {slices}g.{ {3: 40, 7: 80}.get(slices, 10 * slices) }gb"
            part.set(uuid=uuid, model=model, sm_count=sms, instance=part.part)
        self.instances, self.mig = len(parts), 1
        return parts


class StandIn(_Faulty):
    """The driver: one idle H100 until `count` is raised. `users` counts who holds the library open."""

    _fields_ = (
        ("code", c_int),
        ("only", c_char * 60),
        ("release", c_char * 16),
        ("count", c_uint),
        ("any_set_hears_all", c_uint),  # as in NVIDIA's mock: an Xid goes to the first event set that asks
        ("users", c_int),
        ("gpm_samples", c_int),
        ("devices", Device * 8 * 16),
    )

    @classmethod
    def open(cls, path):
        with open(path, "r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    @classmethod
    def create(cls, library, path):
        """Keep the GPUs in the new file `path`. A process sees them when it runs with `.env`."""
        Path(path).write_bytes(bytes(sizeof(cls)))
        os.chmod(path, 0o666)
        self = cls.open(path)
        search = filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
        self.env = {"LD_LIBRARY_PATH": ":".join(search), "NVML_STANDIN": str(path)}
        for index, parts in enumerate(self.devices):
            for number, part in enumerate(parts):
                part.index, part.part = index, number
            parts[0].set(uuid=f"GPU-{index:08x}-0000-4000-8000-000000000000", model="NVIDIA H100 80GB HBM3")
            parts[0].set(minor=index, capability=(9, 0), sm_count=132, gpm=True)
            parts[0].set(power_w=70, temperature_c=35, sm_clock_mhz=1980)
        self.count, self.release = 1, b"580.95.05"
        return self

    def __getitem__(self, index):
        return self.devices[index][0]

    def __iter__(self):
        return (self[index] for index in range(self.count))

    def recover_all(self):
        for faulty in (self, *(part for parts in self.devices for part in parts)):
            faulty.recover()
