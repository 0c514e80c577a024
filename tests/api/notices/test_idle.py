"""Notices about running jobs: who gets one, and who must not."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.batches import batch
from tests.support.jobs import BUSY, HUNG, IDLE, SLOW
from warpwatch.api.store.notices import outbox
from warpwatch.core.times import DAY, HOUR, MINUTE, to_datetime
from warpwatch.core.wire.batch import HostStatus


def states(notified):
    with notified.store.read() as connection:
        return sorted(each.state for each in outbox.newest(connection, 100, 0)[1])


def test_one_message_for_an_owners_jobs_and_once_for_each(notified, inbox):
    notified.set_rules(currency="USD", price=[{"per_hour": 2.0}])
    notified.ran("spare", BUSY, IDLE, IDLE, minutes=120, job="11")
    notified.ran("stuck", HUNG, HUNG, IDLE, minutes=60, job="12")
    notified.ran("pod", IDLE, user="", team="vision", job="")
    planned = notified.preview()
    assert not inbox.mails and not states(notified)
    notified.notify()
    mails = {mail.recipients[0]: mail for mail in inbox.take()}
    assert {each.to: (each.subject, each.body.strip()) for each in planned} == {
        to: (mail["Subject"], mail.text.strip()) for to, mail in mails.items()
    }
    assert mails.keys() == {"u1@example.com", "vision@example.com"}
    mail = mails["u1@example.com"]
    assert mail["Subject"] == "5 GPUs unused or hung in 2 running jobs"
    for words in (
        "2 of its 3 GPUs have been unused",
        "4.00 GPU hours (8.00 USD)",
        "Request 1 GPU, not 3",
        "a hang",
    ):
        assert words in mail.text
    notified.now += 5 * MINUTE
    notified.ran("spare", BUSY, IDLE, IDLE, minutes=5, job="11")
    notified.ran("spare", IDLE, job="11", cluster="west", host="far")
    assert [each.subject for each in notified.notify()] == ["1 GPU unused in 1 running job"]
    assert not notified.notify()


def test_what_earns_no_notice(notified, inbox):
    notified.set_rules(
        exempt=[{"job": "standby", "reason": "r", "until": str(to_datetime(notified.now).date())}]
    )
    notified.ran("standby", IDLE)
    notified.ran("busy", BUSY, SLOW)
    notified.ran("unmeasured", {})
    notified.ran("young", IDLE, minutes=59)
    notified.ran("simulated", IDLE, origin="simulated")
    notified.ran("silent", IDLE, minutes=200, ago=11)
    notified.ran("(unattributed)", IDLE, job="")
    notified.ran("resumed", IDLE, minutes=200, ago=1)
    notified.ran("resumed", BUSY, minutes=1)
    notified.ran("ended", IDLE, minutes=200, ago=1)
    notified.ran("", IDLE, minutes=1, host="h-ended", job="", user="")
    notified.ran("ended-too", IDLE, minutes=200, ago=2)
    notified.add(batch(host="h-ended-too", status=HostStatus(version="1")))
    notified.ran("outage", IDLE, minutes=100, ago=55)
    notified.ran("outage", IDLE, minutes=5)
    notified.ran("file", BUSY, origin="replayed")
    notified.ran("left-the-file", IDLE, minutes=200, ago=6, origin="replayed")
    notified.ran("history", *[IDLE] * 4, minutes=1440, ago=30 * 1440, origin="replayed", coarse=True)
    assert notified.notify() == [] and not inbox.mails


def test_fresh_imports_and_files_earn_one(notified):
    for ago in range(2, 72, 5):
        notified.ran("a", IDLE, minutes=5, ago=ago, origin="imported", source="prometheus", coarse=True)
    notified.ran("b", HUNG, ago=2, origin="replayed", user="u2")
    assert [(each.user, each.subject, each.state) for each in notified.notify()] == [
        ("u1", "1 GPU unused in 1 running job", "sent"),
        ("u2", "1 GPU hung in 1 running job", "sent"),
    ]


def test_tasks_that_fall_idle_one_by_one_do_not_flood(notified, inbox):
    for task in range(6):
        notified.ran("sweep", IDLE, job=str(task))
        notified.notify()
    assert len(inbox.take()) == 2
    notified.now += HOUR
    for task in range(6):
        notified.ran("sweep", IDLE, minutes=60, job=str(task))
    assert [each.subject for each in notified.notify()] == ["4 GPUs unused in 4 running jobs"]


def test_a_refused_notice_is_retried_only_while_it_is_true(notified, inbox):
    notified.ran("stays", IDLE)
    notified.ran("resumes", IDLE)
    notified.ran("resumes", IDLE, user="u2", job="other")
    inbox.refusing = True
    assert [each.state for each in notified.notify()] == ["pending"] * 2
    inbox.refusing = False
    assert not notified.notify(asked=False)
    notified.now += 2 * MINUTE
    notified.ran("stays", IDLE, minutes=2)
    notified.ran("resumes", BUSY, minutes=2)
    notified.ran("resumes", BUSY, minutes=2, user="u2", job="other")
    assert [each.attempts for each in notified.notify(asked=False)] == [2]
    [mail] = inbox.mails
    assert "stays" in mail.text and "resumes" not in mail.text
    assert states(notified) == ["sent", "withdrawn"]


def test_several_servers_send_once(notified, inbox):
    for user in range(5):
        notified.ran(f"w{user}", *[IDLE] * 8, minutes=200, user=f"u{user}")
    with ThreadPoolExecutor(4) as servers:
        list(servers.map(lambda _: notified.notify(), range(4)))
    assert len(inbox.mails) == len({(mail["To"], mail["Subject"]) for mail in inbox.mails}) == 10
    assert states(notified) == ["sent"] * 10


def test_what_a_dead_server_was_sending_is_not_repeated(notified, inbox):
    notified.ran("w", IDLE)
    inbox.refusing = True
    notified.notify()
    inbox.refusing = False
    with notified.store.write() as connection:
        assert outbox.claim(connection, outbox.pending(connection)[0], notified.now, 1)
    notified.now += 15 * MINUTE
    notified.ran("w", IDLE, minutes=15)
    assert not notified.notify() and states(notified) == ["unconfirmed"]


def test_a_job_that_runs_for_months_is_told_once(notified, inbox):
    for _ in range(3):
        notified.ran("w", IDLE)
        notified.notify()
        notified.now += 52 * DAY
    assert len(inbox.mails) == 1
