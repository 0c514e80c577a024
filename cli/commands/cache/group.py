"""`warpwatch cache`: the embedding-cache workloads, and a workflow's hit rates."""

from ...command import new_app
from .profile import ProfileCommand, generate, profile
from .stats import stats
from .train import train

app = new_app("Profile, train through and report on embedding caches.")
app.command(cls=ProfileCommand)(profile)
app.command()(generate)
app.command()(train)
app.command()(stats)
