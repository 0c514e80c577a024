import time

from tests.support.batches import batch, send, use
from tests.support.jobs import BUSY
from warpwatch.cli.commands.server.rules import read_rules


def test_a_price_may_be_in_quotes_and_a_jobs_number_without(tmp_path):
    file = tmp_path / "rules.toml"
    file.write_text(
        '[[price]]\nper_hour = "2.50"\n[[exempt]]\njob = 48227\nreason = "r"\nuntil = 2027-03-31\n'
    )
    rules = read_rules(file)
    assert (rules.price[0].per_hour, rules.exempt[0].job) == (2.5, "48227")


def test_a_model_that_no_price_fits_is_named(server, warpwatch, tmp_path):
    hour_ago = int(time.time()) - 3600
    send(server, batch(*(use("w", at=hour_ago, gpu=name, model=name, **BUSY) for name in ("H100", "A100"))))
    (tmp_path / "rules.toml").write_text(
        '[[price]]\nmodel = "H100"\nper_hour = 2\n[[price]]\nmodel = "A10"\nper_hour = 1\n'
    )
    assert warpwatch("rules", "set", tmp_path / "rules.toml").stdout.splitlines()[1:] == [
        "No price fits A100."
    ]
