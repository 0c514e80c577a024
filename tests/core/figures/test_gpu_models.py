import pytest

from warpwatch.core.figures.gpu_models import gpu_model, names_mig


@pytest.mark.parametrize(
    ("name", "memory_gb", "watts"),
    [
        ("NVIDIA H100 80GB HBM3", 80, 700),
        ("NVIDIA H100 PCIe", 80, 350),
        ("NVIDIA A100-SXM4-80GB", 80, 400),
        ("NVIDIA A100-PCIE-40GB", 40, 250),
        ("NVIDIA A100 80GB PCIe", 80, 300),
        ("nvidia a10", 24, 150),
        ("NVIDIA GH200 480GB", 96, 700),
        ("Tesla V100-SXM2-32GB", 32, 300),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 40, 400),
    ],
)
def test_a_name_is_matched_by_whole_words(name, memory_gb, watts):
    model = gpu_model(name)
    assert (model.memory_gb, model.power_limit_w, names_mig(name)) == (memory_gb, watts, "MIG" in name)


def test_an_unknown_model_has_no_figures():
    assert gpu_model("NVIDIA RTX A1000") is gpu_model("") is None
