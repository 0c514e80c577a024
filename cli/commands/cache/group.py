"""`warpwatch cache` groups the embedding-cache workloads and the report on their hit rates."""

from ...command import new_app
from .profile import ProfileCommand, generate_tables, profile
from .stats import stats
from .train import train_model

app = new_app("Profile, train through and report on embedding caches.")
app.command(cls=ProfileCommand)(profile)
app.command("generate")(generate_tables)
app.command("train")(train_model)
app.command()(stats)
