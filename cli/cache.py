"""`warpwatch cache`: the embedding-cache workloads, and a workflow's hit rates."""

from .cache_profile import ProfileCommand, generate, profile
from .cache_stats import stats
from .cache_train import train
from .command import new_app

app = new_app("Profile, train through and report on embedding caches.")
app.command(cls=ProfileCommand)(profile)
app.command()(generate)
app.command()(train)
app.command()(stats)
