import pytest

from warpwatch.core.figures.gpu_models import gpu_model, mig_profiles, names_mig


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
        ("NVIDIA GH200 144G HBM3e", 144, 700),
        ("NVIDIA H800 PCIe", 80, 350),
        ("NVIDIA A800 80GB PCIe", 80, 300),
        ("NVIDIA H20", 96, 500),
        ("Tesla P100-SXM2-16GB", 16, 300),
        ("Tesla V100-SXM2-32GB", 32, 300),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 40, 400),
    ],
)
def test_a_name_is_matched_by_whole_words(name, memory_gb, watts):
    model = gpu_model(name)
    assert (model.memory_gb, model.power_limit_w, names_mig(name)) == (memory_gb, watts, "MIG" in name)


def test_an_unknown_model_has_no_figures():
    assert gpu_model("NVIDIA RTX A1000") is gpu_model("") is None
    assert gpu_model("NVIDIA GeForce RTX 4090 Laptop GPU") is gpu_model("NVIDIA GeForce RTX 3090 Ti") is None


@pytest.mark.parametrize(
    ("name", "profiles"),
    [
        ("NVIDIA A100-SXM4-40GB", "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb"),
        ("NVIDIA A30", "1g.6gb 2g.12gb"),
        ("NVIDIA H100 NVL", "1g.12gb 1g.24gb 2g.24gb 3g.47gb 4g.47gb"),
        ("NVIDIA H200", "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb"),
        ("NVIDIA GH200 480GB", "1g.12gb 1g.24gb 2g.24gb 3g.48gb 4g.48gb"),
        ("NVIDIA GH200 144G HBM3e", "1g.18gb 1g.36gb 2g.36gb 3g.72gb 4g.72gb"),
        ("NVIDIA B200", "1g.23gb 1g.45gb 2g.45gb 3g.90gb 4g.90gb"),
        ("NVIDIA GB200", "1g.23gb 1g.47gb 2g.47gb 3g.93gb 4g.93gb"),
        ("NVIDIA H100", ""),
        ("NVIDIA L40S", ""),
    ],
)
def test_mig_profiles_have_the_names_that_nvidias_gpu_operator_gives_them(name, profiles):
    assert [profile.name for profile in mig_profiles(name)] == profiles.split()
