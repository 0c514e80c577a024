"""Loads the settings: flags win over `WARPWATCH_*` variables, and those over a TOML file."""

import os
import socket
import tempfile
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, field

from .errors import BadInput, Unavailable
from .text import did_you_mean, either
from .times import DAY, parse_duration

SYSTEM_CONFIG = Path("/etc/warpwatch/warpwatch.toml")
SYSTEM_SOCKET = Path("/run/warpwatch/probe.sock")
PREFIX = "WARPWATCH_"

_DURATION = Meta(gt=0, le=36500 * DAY, description="duration")
Seconds = Annotated[float, _DURATION]
Mebibytes = Annotated[int, Meta(ge=1)]


def _default_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "warpwatch"


class StopCommand(Struct, frozen=True, forbid_unknown_fields=True):
    """What ends one cluster's jobs. The job's id becomes one more argument."""

    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    scheduler: str = "slurm"  # whose ids the command takes


class Settings(Struct, kw_only=True, frozen=True):
    """Every setting, with its default. docs/settings.md describes each field."""

    home: Path = field(default_factory=_default_home)
    server: str = ""
    token: str = ""
    ca_file: Path | None = None
    allow_plain_http: bool = False
    munge: bool = False
    munge_socket: Path | None = None

    host: Annotated[str, Meta(pattern=r"^[!-~]{1,253}\Z")] = field(default_factory=socket.gethostname)
    cluster: str = ""
    host_root: Path = Path("/")
    socket: Path | None = None
    interval: Seconds = 1.0
    flush: Seconds = 60.0
    source: Literal["auto", "gpm", "cupti", "dcgm", "nvml"] = "auto"
    dcgm_url: str = ""
    spool_mib: Mebibytes = 256
    metrics_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    metrics_bind: str = "127.0.0.1"
    job_map_dir: Path | None = None
    kubernetes_api: str = ""
    kubernetes_node: str = ""

    bind: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8642
    database: str = ""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    keep_minutes: Seconds = 2.0 * DAY
    keep_hours: Seconds = 400.0 * DAY
    trace_dir: Path | None = None
    keep_traces: Seconds = 30.0 * DAY
    traces_mib: Mebibytes = 10240
    trace_every: Seconds | None = None

    public_url: Annotated[str, Meta(pattern=r"^(https?://[!-~]+)?\Z")] = ""
    notify: str = ""
    notify_admin: str = ""
    notify_users: dict[str, str] = {}
    notify_teams: dict[str, str] = {}
    notify_after: Seconds = 3600.0
    notify_weekly_hours: Annotated[float, Meta(gt=0)] = 24.0
    owner_exempt_days: Annotated[int, Meta(ge=0, le=3650)] = 14
    stop: dict[str, StopCommand] = {}
    stop_after: Seconds = 7200.0
    stop_warning: Seconds = 1800.0
    stops_per_hour: Annotated[int, Meta(ge=1)] = 10

    private: bool = False
    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: str = ""
    oidc_scopes: str = "openid profile email"
    oidc_user_claim: str = ""
    oidc_groups_claim: str = "groups"
    oidc_group: str = ""
    oidc_domain: str = ""
    oidc_admin_group: str = ""

    prometheus: str = ""
    prometheus_token: str = ""
    prometheus_user: str = ""
    prometheus_password: str = ""
    prometheus_tenant: str = ""
    prometheus_ca_file: Path | None = None
    sacct_file: Path | None = None

    @property
    def socket_path(self) -> Path:
        return self.socket or self.home / "run" / SYSTEM_SOCKET.name

    @property
    def default_database(self) -> Path:
        return self.home / "warpwatch.db"

    @property
    def trace_path(self) -> Path:
        return self.trace_dir or self.home / "traces"

    def make_home(self) -> Path:
        """Create the home folder if need be, check that it can be written to, and return it."""
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.home).close()
        except OSError as error:
            raise Unavailable(
                f"cannot write to {self.home} ({error.strerror})", "set WARPWATCH_HOME to a folder of yours"
            ) from error
        return self.home


_FIELDS = {spec.name: spec.type for spec in msgspec.structs.fields(Settings)}


def load_settings(**flags: object) -> Settings:
    """Read and check the settings. A flag that is `None` was not given."""
    path, written = _read_file()
    given = {name: (value, f"{name} in {path}") for name, value in written.items()}
    for name in _FIELDS:
        if value := os.environ.get(PREFIX + name.upper()):
            given[name] = (value, PREFIX + name.upper())
    given |= {
        name: (value, f"--{name.replace('_', '-')}") for name, value in flags.items() if value is not None
    }
    return Settings(**{name: _convert(name, value, origin) for name, (value, origin) in given.items()})


def misspelt_variables() -> list[str]:
    """Return a warning for each `WARPWATCH_*` variable that is nearly the name of a setting."""
    known = [name.upper() for name in _FIELDS]
    names = [variable.removeprefix(PREFIX).upper() for variable in os.environ if variable.startswith(PREFIX)]
    return [
        f"{PREFIX}{name} is not a setting: {suggestion}"
        for name in names
        if name not in known and (suggestion := did_you_mean(name, known, likeness=0.8, prefix=PREFIX))
    ]


def _read_file() -> tuple[Path | None, dict[str, Any]]:
    """Read the named file, or else the first of the usual ones that this user can open."""
    named = os.environ.get(PREFIX + "CONFIG")
    personal = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "warpwatch/warpwatch.toml"
    for path in [Path(named)] if named else [personal, SYSTEM_CONFIG]:
        try:
            return path, _by_setting(tomllib.loads(path.read_text("utf-8-sig")), path)
        except (OSError, ValueError) as error:
            if named or not isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError):
                raise BadInput(
                    f"cannot read the settings in {path} ({error})",
                    "correct the file, or name another in WARPWATCH_CONFIG",
                ) from error
    return None, {}


def _by_setting(written: dict[str, Any], path: Path) -> dict[str, Any]:
    values = {key.lower().replace("-", "_"): value for key, value in written.items()}
    for name in values.keys() - _FIELDS.keys():
        remedy = did_you_mean(name, _FIELDS) or "see docs/settings.md"
        raise BadInput(f"{name} in {path} is not a setting", remedy)
    return values


def _convert(name: str, value: object, origin: str) -> Any:
    kind = _FIELDS[name]
    try:
        # What is kept gets deleted, so its age is never guessed to be in seconds.
        in_seconds = str(value).replace(".", "", 1).isdecimal() and not name.startswith("keep_")
        if Seconds in (kind, *get_args(kind)) and not in_seconds:
            value = parse_duration(str(value))
        return msgspec.convert(
            value, kind, strict=False, dec_hook=lambda _, text: Path(text).expanduser().absolute()
        )
    except BadInput as error:
        raise error.at(origin) from error
    except msgspec.ValidationError as error:
        choices = ("true", "false") if kind is bool else get_args(kind) if get_origin(kind) is Literal else ()
        if choices:
            raise BadInput(f"{value!r} is not allowed", f"use {either(choices)}").at(origin) from error
        shown = "the value" if name.startswith(("notify", "oidc")) else repr(value)  # it may be a secret
        raise BadInput(f"{shown} is not allowed ({error})", "see docs/settings.md").at(origin) from error
