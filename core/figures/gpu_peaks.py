"""Gives a GPU's peak arithmetic rate for each precision, and its memory bandwidth, by its name."""

from typing import NamedTuple

from .gpu_models import best_match, names_mig


class Peaks(NamedTuple):
    """Data-sheet TFLOP/s for dense matrices, accumulating in fp32. Zero is a precision without a figure."""

    fp64: float
    fp32: float
    tf32: float
    fp16: float
    bf16: float
    fp8: float
    int8: float
    memory_gb_s: float

    def tflop_s(self, precision: str | None) -> float | None:
        """Return the peak for a precision, if it is known."""
        return self._asdict().get(precision or "") or None


_A100 = Peaks(19.5, 19.5, 156, 312, 312, 0, 624, 1555)
_H100 = Peaks(67, 67, 494.7, 989.4, 989.4, 1978.9, 1978.9, 3350)
_H100_NVL = Peaks(60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5, 3900)
_MI300X = Peaks(163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9, 5300)

PEAKS = {
    "P100": Peaks(5.3, 10.6, 0, 21.2, 0, 0, 0, 732),
    "P100 PCIE": Peaks(4.7, 9.3, 0, 18.7, 0, 0, 0, 732),
    "P100 PCIE 12GB": Peaks(4.7, 9.3, 0, 18.7, 0, 0, 0, 549),
    "V100": Peaks(7.8, 15.7, 0, 125, 0, 0, 0, 900),
    "V100 PCIE": Peaks(7, 14, 0, 112, 0, 0, 0, 900),
    "V100S": Peaks(8.2, 16.4, 0, 130, 0, 0, 0, 1134),
    "T4": Peaks(0, 8.1, 0, 65, 0, 0, 130, 320),
    "A100": _A100,
    "A100 80GB": _A100._replace(memory_gb_s=2039),
    "A100 80GB PCIE": _A100._replace(memory_gb_s=1935),
    "A800 80GB": _A100._replace(memory_gb_s=2039),
    "A800 80GB PCIE": _A100._replace(memory_gb_s=1935),
    "A30": Peaks(10.3, 10.3, 82, 165, 165, 0, 330, 933),
    "A10": Peaks(0, 31.2, 62.5, 125, 125, 0, 250, 600),
    "A10G": Peaks(0, 35, 35, 70, 70, 0, 140, 600),
    "A40": Peaks(0, 37.4, 74.8, 149.7, 149.7, 0, 299.3, 696),
    "RTX A5000": Peaks(0, 27.8, 55.6, 111.1, 111.1, 0, 222.2, 768),
    "RTX A6000": Peaks(0, 38.7, 77.4, 154.8, 154.8, 0, 309.7, 768),
    "RTX 3060": Peaks(0, 12.7, 12.7, 25.5, 25.5, 0, 101.9, 360),
    "RTX 3090": Peaks(0, 35.6, 35.6, 71, 71, 0, 284, 936),
    "RTX 4090": Peaks(0, 82.6, 82.6, 165.2, 165.2, 330.3, 660.6, 1008),
    "RTX 5090": Peaks(0, 104.8, 104.8, 209.5, 209.5, 419, 838, 1792),
    "L4": Peaks(0, 30.3, 60, 121, 121, 242.5, 242.5, 300),
    "L40": Peaks(0, 90.5, 90.5, 181, 181, 362, 362, 864),
    "L40S": Peaks(0, 91.6, 183, 362, 362, 733, 733, 864),
    "RTX 6000 Ada": Peaks(0, 91.1, 182.1, 364.2, 364.2, 728.5, 728.5, 960),
    "H100": _H100,
    "H100 PCIE": Peaks(51, 51, 378, 756, 756, 1513, 1513, 2000),
    "H100 NVL": _H100_NVL,
    "H800": _H100._replace(fp64=1),
    "H800 PCIE": Peaks(0.8, 51, 378, 756, 756, 1513, 1513, 2000),
    "H800 NVL": _H100_NVL._replace(fp64=0),
    "H200": _H100._replace(memory_gb_s=4800),
    "H200 NVL": _H100_NVL._replace(memory_gb_s=4800),
    "GH200": _H100._replace(memory_gb_s=4000),
    "GH200 HBM3e": _H100._replace(memory_gb_s=4900),
    "B200": Peaks(37, 75, 1125, 2250, 2250, 4500, 4500, 7700),
    "GB200": Peaks(40, 80, 1250, 2500, 2500, 5000, 5000, 8000),
    "MI210": Peaks(45.3, 45.3, 0, 181, 181, 0, 181, 1638),
    "MI300X": _MI300X,
    "MI325X": _MI300X._replace(memory_gb_s=6000),
}


def gpu_peaks(name: str | None) -> Peaks | None:
    """Find a whole GPU's peaks. A MIG instance and an unlisted variant have none."""
    if not name or names_mig(name):
        return None
    return PEAKS.get(best_match(name, PEAKS) or "")
