from warpwatch.cli.commands.server.rules import read_rules


def test_a_price_may_be_in_quotes_and_a_jobs_number_without(tmp_path):
    file = tmp_path / "rules.toml"
    file.write_text(
        '[[price]]\nper_hour = "2.50"\n[[exempt]]\njob = 48227\nreason = "r"\nuntil = 2027-03-31\n'
    )
    rules = read_rules(file)
    assert (rules.price[0].per_hour, rules.exempt[0].job) == (2.5, "48227")
