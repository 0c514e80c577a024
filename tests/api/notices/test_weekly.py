"""Digests and the operator's summary."""

from tests.support.jobs import BUSY, IDLE, SLOW
from warpwatch.core.times import DAY, MINUTE, WEEK


def day_of(notified, workflow, *gpus, days_ago=1, hours=12, **fields):
    notified.ran(workflow, *gpus, minutes=hours * 60, ago=days_ago * 1440, **fields)


def test_digests_and_the_summary(notified, inbox):
    notified.settings = {
        "notify_admin": inbox.url.format(user="ops"),
        "public_url": "https://ww.example.com/",
    }
    notified.set_rules(currency="USD", price=[{"per_hour": 2.0}])
    day_of(notified, "spare", BUSY, IDLE, IDLE)
    day_of(notified, "a&b", SLOW, hours=10)
    day_of(notified, "made-up", *[IDLE] * 4, origin="simulated")
    day_of(notified, "little", IDLE, hours=23, user="u2")
    day_of(notified, "pod", IDLE, IDLE, user="", team="vision")
    day_of(notified, "odd", IDLE, IDLE, user="a,b")
    planned = notified.preview()
    notified.notify()
    mails = {mail.recipients[0].partition("@")[0]: mail.text for mail in inbox.take()}
    assert mails.keys() == {"u1", "vision", "ops"}
    assert {each.body.strip() for each in planned if each.to} == {text.strip() for text in mails.values()}
    digest = mails["u1"]
    assert "30.0 GPU hours (60.00 USD) can be recovered" in digest and "made-up" not in digest
    assert digest.index("spare: 24.0 GPU hours (48.00 USD)") < digest.index("a&b: 6.00 GPU hours")
    assert (
        "Request 1 GPU, not 3" in digest
        and "https://ww.example.com/workflow?workflow=a%26b&user=u1" in digest
    )
    for words in (
        "101.0 GPU hours (202 USD) can be",
        "with this summary: 2 digests",
        "a,b (weekly): the user",
    ):
        assert words in mails["ops"]

    notified.now += 6 * DAY
    day_of(notified, "spare", BUSY, IDLE, IDLE, IDLE)
    assert not notified.notify()
    notified.now += 30 * DAY  # of outage
    day_of(notified, "spare", BUSY, IDLE, IDLE, IDLE, days_ago=3)
    assert sorted(each.kind for each in notified.notify()) == ["summary", "weekly"]


def test_a_server_waits_for_an_import_to_end(notified):
    for days_ago in (5, 4, 3):
        day_of(notified, "w", IDLE, IDLE, days_ago=days_ago)
        assert not notified.notify(asked=False)
        notified.now += 10 * MINUTE
    [digest] = notified.notify(asked=False)
    assert "72.0 GPU hours" in digest.subject


def test_a_fix_is_credited_once_and_a_regression_reported(notified, inbox):
    notified.settings = {"notify_admin": inbox.url.format(user="ops")}

    def week(fixed, worse):
        notified.now += WEEK
        for days_ago in range(7):
            day_of(notified, "fixed", *fixed, days_ago=days_ago, hours=2, job=f"f{notified.now}{days_ago}")
            day_of(
                notified,
                "worse",
                *worse,
                days_ago=days_ago,
                hours=2,
                job=f"w{notified.now}{days_ago}",
                user="u2",
            )
        return {each.user or "ops": each.body for each in notified.notify() if each.kind != "now"}

    notified.now += DAY - notified.now % DAY + DAY // 2
    spare = (BUSY, BUSY, IDLE, IDLE)
    assert week(spare, [BUSY] * 4).keys() == {"u1", "ops"}
    told = week([BUSY] * 2, spare)
    assert "Fix in fixed" in told["u1"] and "from 50% to 0%" in told["u1"]
    assert "Regression in worse" in told["u2"]
    assert "u1: Fix in fixed" in told["ops"] and "1 digest" in told["ops"]
    told = week([BUSY] * 2, spare)
    assert "u1" not in told and "Regression" not in told["u2"]
