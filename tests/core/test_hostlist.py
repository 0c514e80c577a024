import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.core.hostlist import expand


def test_ranges_keep_their_width_and_multiply():
    assert " ".join(expand("a[08-10],b,r[1-2]n[3,5],")) == "a08 a09 a10 b r1n3 r1n5 r2n3 r2n5"


@pytest.mark.parametrize(
    "rest", ["gpu[01-0+", "a]", "a[]", "a[2-1]", "a[x]", "a[1-100000]", "a[1-999]b[1-999]"]
)
def test_a_list_that_is_cut_short_malformed_or_too_long_names_nothing(rest):
    assert expand(f"login,{rest}") == []


@pytest.mark.skipif(not shutil.which("scontrol"), reason="install Slurm's client")
@pytest.mark.parametrize("hostlist", ["n1", "gpu[01-03,07],login", "r[1-2]n[8-10]", "a[098-101],b[3]"])
def test_node_lists_expand_as_in_slurm(hostlist, tmp_path):
    (tmp_path / "slurm.conf").write_text("ClusterName=east\nSlurmctldHost=localhost\n")
    env = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf")}
    assert (
        expand(hostlist)
        == subprocess.check_output(["scontrol", "show", "hostnames", hostlist], env=env, text=True).split()
    )


@given(st.text("n0129[],-", max_size=14))
def test_no_name_keeps_the_syntax_of_a_list(hostlist):
    assert not set("[],") & set("".join(expand(hostlist)))
