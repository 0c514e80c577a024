import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.gpu_names import Directory, GpuName, names_in, parse_name

UUID = "5e2f0a1b-0000-4000-8000-00000000000a"


@pytest.mark.parametrize(
    ("text", "known"),
    [
        ("3", {"index": 3}),
        ("GPU-3", {"index": 3}),
        ("cuda:3", {"index": 3}),
        ("3/7", {"index": 3, "slice": "7"}),
        (UUID.upper(), {"card": f"gpu-{UUID}"}),
        (f"GPU-{UUID}/7", {"card": f"gpu-{UUID}", "slice": "7"}),
        (f"MIG-GPU-{UUID}/7/0", {"card": f"gpu-{UUID}", "slice": "7"}),
        (f"MIG-{UUID}", {"mig": f"mig-{UUID}"}),
        ("GPU-00000000-0000", {"label": "gpu-00000000-0000"}),
        ("0000:3b:00.0", {"label": "0000:3b:00.0"}),
    ],
)
def test_what_a_name_says(text, known):
    assert parse_name("h", text) == GpuName("h", **known)


def test_the_rest_of_a_card_names_the_parent_of_an_older_daemons_instances():
    layout = {"MIG-a1": (2, "", None), f"GPU-{UUID}/unpartitioned": (2, "", None), "MIG-b1": (3, "", None)}
    assert [name.card for name in names_in("h", layout).values()] == [f"gpu-{UUID}", f"gpu-{UUID}", ""]


spellings = st.sampled_from(
    ["", "0", "1", "0/1", "GPU-a", "GPU-a/1", "GPU-a/unpartitioned", "MIG-m", "MIG-n"]
)
names = st.builds(parse_name, st.sampled_from("hk"), spellings | st.text())


@given(names, names)
def test_a_name_overlaps_itself_and_order_makes_no_difference(one, other):
    directory = Directory(names_in("h", {"MIG-m": (0, "GPU-a", 1)}).values())
    assert directory.overlap(one, one)
    assert directory.overlap(one, other) is directory.overlap(other, one)
