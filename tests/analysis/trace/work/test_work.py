import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import base_repr

from tests.support.traces import ALL_REDUCE, GEMM, MI300, TraceBuilder
from warpwatch.analysis.trace import analyze
from warpwatch.analysis.trace.names import labels
from warpwatch.analysis.trace.readers.load import load
from warpwatch.analysis.trace.work.classes import CLASSES, kernel_class
from warpwatch.analysis.trace.work.flops import COUNTERS, cost_of
from warpwatch.core.figures.gpu_peaks import gpu_peaks


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("void dpsk::ep::internode::dispatch<false, 8>(int4*)", "communication"),
        (
            "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_twoshot_sync<8>(P)",
            "communication",
        ),
        ("void tensorrt_llm::kernels::oneShotAllReduceKernel<half>(P)", "communication"),
        ("void (anonymous namespace)::two_shot_all_reduce_kernel<float>(float*)", "communication"),
        ("triton_poi_fused_addmm_all_reduce_wait_tensor_3", "elementwise"),
        ("small_reduce", "other"),
        ("void vllm::reshape_and_cache_flash_kernel<half>(half*)", "elementwise"),
        ("void cutlass::device_kernel<flash::FlashAttnFwdSm90<Gemm> >(P)", "attention"),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", "matrix"),
    ],
)
def test_kernel_classes(name, kind):
    assert CLASSES[kernel_class(name)] == kind


def test_names_are_demangled_and_told_apart(report_of):
    trace = TraceBuilder()
    for name in ("_ZN4shop4normILi64EEEvPf", "_ZN4shop4normILi256EEEvPf.kd", "_Zbroken"):
        trace.run(name, 100)
    assert [(k.name, k.short_name) for k in report_of(trace).devices[0].top_kernels] == [
        ("_Zbroken", "_Zbroken"),
        ("void shop::norm<64>(float*)", "norm [64]"),
        ("void shop::norm<256>(float*)", "norm [256]"),
    ]


def test_a_symbol_that_expands_without_end_stays_as_it_is(report_of):
    def doubling(times):  # each parameter is a template of the one before it, twice
        return "_Z1f1AIiiE" + "".join(f"S_IS{base_repr(n, 36)}_S{base_repr(n, 36)}_E" for n in range(times))

    trace = TraceBuilder()
    for length, name in enumerate((doubling(1), doubling(60), "_ZN4shop4normEv")):
        trace.run(name, 100 - length)
    assert [kernel.name for kernel in report_of(trace).devices[0].top_kernels] == [
        "f(A<int, int>, A<A<int, int>, A<int, int>>)",
        doubling(60),
        "shop::norm()",
    ]


@given(
    st.sets(
        st.text("ab<>():, ", max_size=8).map("void k{}".format)
        | st.text("ab", max_size=3).map(("x" * 80).__add__)
    )
)
def test_no_two_kernels_share_a_label(names):
    assert len(set(labels(names).values())) == len(names)


def test_flop_counts_match_torchs_own(tmp_path):
    torch = pytest.importorskip("torch")
    from torch.utils import flop_counter

    nn, rand = torch.nn, lambda *shape: torch.rand(*shape, requires_grad=True)
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    on_cpu = {  # torch counts these only for a GPU
        flash: lambda q, k, v, *_, **__: flop_counter.sdpa_flop_count(q, k, v),
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda g, q, k, v, *_, **__: (
            flop_counter.sdpa_backward_flop_count(g, q, k, v)
        ),
    }
    for number, run in enumerate(
        [
            lambda: nn.Linear(5, 7)(rand(2, 3, 5)),
            lambda: torch.baddbmm(rand(2, 3, 4), rand(2, 3, 5), rand(2, 5, 4)),
            lambda: nn.Conv2d(4, 6, 3, stride=2, padding=1, dilation=2)(torch.rand(2, 4, 15, 11)),
            lambda: nn.Conv1d(4, 6, 3)(rand(2, 4, 9)),
            lambda: nn.ConvTranspose2d(4, 6, 3, stride=2)(rand(2, 4, 5, 5)),
            lambda: nn.Conv2d(4, 6, 3, groups=2)(torch.rand(2, 4, 9, 9)).detach().requires_grad_(),
            lambda: flash(rand(2, 3, 16, 8), rand(2, 3, 32, 8), rand(2, 3, 32, 8))[0],
        ]
    ):
        with flop_counter.FlopCounterMode(display=False, custom_mapping=on_cpu) as counter:
            run().sum().backward()
        with torch.profiler.profile(record_shapes=True) as profile:
            run().sum().backward()
        profile.export_chrome_trace(str(path := tmp_path / f"{number}.json"))
        trace = load(path)
        calls = [trace.details[detail] for detail in trace.host.detail if detail >= 0]
        assert sum(cost_of(call).flops for call in calls) == counter.get_total_flops() > 0, number


def test_an_operator_is_rated_by_all_its_kernels_against_its_precisions_peak(report_of):
    trace = TraceBuilder()
    inputs = {"Input Dims": [[4000, 2000], [2000, 1000]], "Input type": ["c10::BFloat16"] * 2}
    for _ in range(3):
        with trace.within("aten::mm", "cpu_op", **inputs):
            trace.run(GEMM, 80)
            trace.run("splitKreduce_kernel", 20)
    [rate] = report_of(trace).devices[0].operators
    assert (rate.count, rate.flops, rate.tflop_s, rate.gb_s, rate.peak_tflop_s) == (3, 16e9, 160, 280, 312)


@given(
    dims=st.recursive(st.sampled_from([0, 1, 7, -1, 10**30, None, "x"]), st.lists, max_leaves=8),
    data=st.data(),
)
def test_odd_inputs_give_a_sound_report(tmp_path_factory, dims, data):

    trace, operator = TraceBuilder(), data.draw(st.sampled_from([*COUNTERS, "nccl:all_reduce"]))
    inputs = {"Input Dims": dims, "Input type": data.draw(st.sampled_from([dims, ["float"], []]))}
    trace.run(GEMM, 2000, operator=operator, inputs=inputs)
    trace.run(
        ALL_REDUCE, 2000, operator=operator, inputs=inputs, args={"Collective name": dims, "Group size": dims}
    )
    [gpu] = analyze(trace.write(tmp_path_factory.mktemp("odd") / "t.json")).devices
    assert (
        json.dumps([rate.tflop_s for rate in gpu.operators], allow_nan=False)
        and gpu.collectives[0].count == 1
    )


@pytest.mark.parametrize(
    ("collective", "elements", "expected"),
    [
        ("allreduce", (10**6, 10**6), ("all_reduce", 4 * 10**6, 6)),
        ("_allgather_base", (250_000, 10**6), ("all_gather", 4 * 10**6, 3)),
        ("_reduce_scatter_base", (10**6, 250_000), ("reduce_scatter", 4 * 10**6, 3)),
        ("send", (10**6, 0), ("send", 4 * 10**6, 4)),
    ],
)
def test_bus_bandwidth(report_of, collective, elements, expected):
    trace = TraceBuilder()
    sizes = dict(zip(("In msg nelems", "Out msg nelems"), elements, strict=True))
    for length in (500, 1500):
        trace.run(
            "ncclDevKernel_Generic",
            length,
            args={"Collective name": collective, "dtype": "Float", "Group size": 4, **sizes},
        )
    [one] = report_of(trace).devices[0].collectives
    assert (one.kind, one.bytes, one.bus_gb_s) == expected and one.best_bus_gb_s == 2 * one.bus_gb_s


def test_peaks_are_only_for_the_model_itself():
    assert gpu_peaks("NVIDIA A100-SXM4-80GB").memory_gb_s == 2039
    assert not any(
        map(gpu_peaks, ["NVIDIA GeForce RTX 3060 Ti", "NVIDIA A100 MIG 1g.5gb", "NVIDIA GB10", None])
    )


def test_a_gpu_keeps_its_name_under_another_number(report_of):
    trace = TraceBuilder(MI300)
    trace.run(GEMM, 100, device=9)
    assert report_of(trace).devices[0].name == MI300["name"]
