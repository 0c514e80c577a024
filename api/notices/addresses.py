"""Finds the Apprise URL of an owner, and sends to it. URLs hold secrets, so no error or log shows one."""

import logging
import re
import smtplib
import ssl
import sys
from typing import Any, NamedTuple

from ...core.errors import BadInput, Unavailable
from ...core.settings import Settings

OFF = "off"
TIMEOUT_S = 60

_FIELD = re.compile(r"\{(user|team)\}")
# Apprise decodes a URL and then splits its lists, so quoting a name would not keep it in one piece.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_]+([.-]+[A-Za-z0-9_]+)*")
_MAIL = re.compile(r"mailtos?://", re.IGNORECASE)
_SHOWS_TEXT_AS_IT_IS = re.compile(r"(mailto|json|xml|form)s?://", re.IGNORECASE)
# Chat services read mentions and links in any text.
_HARMLESS = str.maketrans({"<": "‹", ">": "›", "@": "@\u200b", "]": "]\u200b"})


class Address(NamedTuple):
    service: Any  # an Apprise plugin
    shown: str
    reads_markup: bool

    def send(self, subject: str, body: str) -> None:
        """Deliver plain text, or raise `Unavailable`."""
        import apprise

        if self.reads_markup:
            subject, body = subject.translate(_HARMLESS), body.translate(_HARMLESS)
        errors: list[BaseException | None] = []
        sent = apprise.Apprise(self.service).notify(
            body,
            subject,
            body_format=apprise.NotifyFormat.TEXT,
            timeout=TIMEOUT_S,
            # Apprise keeps no exception, but logs while it handles one.
            log_callback=lambda *_: errors.append(sys.exception()),
            log_level=logging.DEBUG,
        )
        if not sent:
            what, remedy = _failure(next(filter(None, reversed(errors)), None))
            raise Unavailable(f"the {self.service.service_name} service {what}", remedy)


def _failure(error: BaseException | None) -> tuple[str, str]:
    """Give what a service did and what to do, in words of our own, since its answer may quote a secret."""
    match error:
        case ssl.SSLCertVerificationError():
            return (
                f"has a certificate that is not trusted ({error.verify_message})",
                "for a private authority, set SSL_CERT_FILE on the server",
            )
        case ssl.SSLError():
            return "does not begin with TLS on that port", "check the port, or leave out mode=ssl"
        case smtplib.SMTPAuthenticationError():
            return "refused the login", "check the user and password, and percent-encode them in the URL"
        case smtplib.SMTPNotSupportedError():
            return "does not offer TLS or a login", "for TLS and a login use mailtos://, else mailto://"
        case smtplib.SMTPResponseException(smtp_code=530):
            return "demands TLS or a login", "use mailtos://USER:PASSWORD@HOST"
        case smtplib.SMTPRecipientsRefused():
            return "refused the recipient", "check `to` in the URL, and that it relays for this server"
        case smtplib.SMTPResponseException():
            return f"answered with the code {error.smtp_code}", "see its log"
        case _:
            return "refused it or did not answer", "`apprise -vv -b test URL` shows why"


def address_of(settings: Settings, user: str, team: str) -> Address:
    """Find where an owner's notices go, or with neither name, the operator's."""
    if not (user or team):
        return _address(settings.notify_admin, "notify_admin")
    pattern = (user and settings.notify_users.get(user)) or settings.notify_teams.get(team) or settings.notify
    if pattern.lower() == OFF:
        raise BadInput("notices to this owner are turned off")
    names = {"user": user or team, "team": team}
    for field in _FIELD.findall(pattern):
        if not _PLAIN_NAME.fullmatch(names[field]):
            raise BadInput(
                f"the {field} {names[field]!r} cannot be part of an address",
                f"give the owner a URL in notify_{'users' if user else 'teams'}",
            )
    return _address(_FIELD.sub(lambda found: names[found[1]], pattern), "notify")


def check_addresses(settings: Settings) -> None:
    """Refuse a URL that Apprise cannot read, or in which a name could choose the server or the login."""
    owners = {"notify": settings.notify}
    owners |= {f"{name!r} in notify_users": url for name, url in settings.notify_users.items()}
    owners |= {f"{name!r} in notify_teams": url for name, url in settings.notify_teams.items()}
    for setting, pattern in owners.items():
        if _FIELD.search(re.split(r"[/?]", pattern.replace("://", "", 1))[0]):
            raise BadInput(
                f"{setting} has an owner's name in its server or login",
                "put it in the path or the query, as in mailto://mail.example.com?to={user}@example.com",
            )
        if re.search(r"\{\w*\}", _FIELD.sub("", pattern)):
            raise BadInput(f"{setting} has an unknown name in braces", "use {user} or {team}")
        if pattern and pattern.lower() != OFF:
            _address(_FIELD.sub("someone", pattern), setting)
    if settings.notify_admin:
        if _FIELD.search(settings.notify_admin):
            raise BadInput("notify_admin has an owner's name in it", "give the operator's own address")
        _address(settings.notify_admin, "notify_admin")


def _address(url: str, setting: str) -> Address:
    if not url:
        raise BadInput(f"{setting} is not set", "see docs/notices.md")
    its_log = logging.getLogger("apprise")  # which quotes URLs and servers' answers
    its_log.propagate, its_log.handlers = False, its_log.handlers or [logging.NullHandler()]
    import apprise  # late, since most servers and commands send nothing

    is_mail = bool(_MAIL.match(url))
    if is_mail and "format=" not in url:
        url += f"{'&' if '?' in url else '?'}format=text"
    asset = apprise.AppriseAsset(
        app_id="warpwatch", app_desc="warpwatch", async_mode=False, http_redirects=False
    )
    service: Any = apprise.Apprise.instantiate(url, asset=asset)
    if service is None or (is_mail and not service.targets):
        raise BadInput(f"{setting} is not a URL that Apprise can send to", "see docs/notices.md")
    shown = ", ".join(mailbox for _, mailbox in service.targets) if is_mail else str(service.service_name)
    return Address(service, shown, not _SHOWS_TEXT_AS_IT_IS.match(url))
