"""What users install from git runs outside the checkout. tests/e2e goes on from a wheel."""

from tests.support.install_fixtures import ROOT, Install, git

RECORDING = "timestamp,gpu,workflow,sm_active,sm_occupancy\n0,0,mine,0.2,0.1\n3600,0,mine,0.2,0.1\n"


def test_an_install_holds_every_file_and_needs_only_what_it_asks_for(tmp_path):
    tracked = git("ls-tree", "-r", "--name-only", "HEAD").decode().split()
    warpwatch = Install(f"git+file://{ROOT}", tmp_path / "install", extras=())

    installed = warpwatch.site / "warpwatch"
    folders = tuple(f"{folder.name}/" for folder in installed.iterdir())
    assert len(folders) == 11
    assert [name for name in tracked if name.startswith(folders) and not (installed / name).exists()] == []

    (tmp_path / "r.csv").write_text(RECORDING)
    warpwatch("replay", tmp_path / "r.csv")
    assert "mine " in warpwatch("top", "--since", "all")
