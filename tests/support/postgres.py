"""A real, throw-away PostgreSQL."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import wait_for


def programs():
    """The folder with initdb, or None."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


class Postgres:
    """Listens on a Unix socket in its own folder. `settings` are server options."""

    def __init__(self, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="pg"))
        self._settings = {"listen_addresses": "", "unix_socket_directories": self.folder, **settings}
        self.as_user = {"user": "nobody", "cwd": self.folder} if os.geteuid() == 0 else {}  # it refuses root
        if self.as_user:
            shutil.chown(self.folder, "nobody")
        initdb = [
            programs() / "initdb",
            "-D",
            self.folder / "data",
            "-U",
            "warpwatch",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run([*initdb, "--locale=C"], check=True, capture_output=True, **self.as_user)
        self.url = f"postgresql://warpwatch@/postgres?host={self.folder}"
        self.start()

    def start(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [programs() / "postgres", "-D", self.folder / "data", *options]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stderr=log, **self.as_user)
        ready = [programs() / "pg_isready", "-q", "-h", self.folder, "-U", "warpwatch", "-d", "postgres"]
        wait_for(lambda: subprocess.run(ready).returncode == 0)

    def close(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)


class PgBouncer:
    """Pools a cluster's connections by transaction, over a few sessions that all its clients share."""

    def __init__(self, cluster, sessions):
        folder = cluster.folder
        (folder / "users").write_text('"warpwatch" ""\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host={folder}\n[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\n"
            f"auth_type = trust\nauth_file = {folder}/users\npool_mode = transaction\ndefault_pool_size = {sessions}\n"
        )
        self.process = subprocess.Popen([pgbouncer(), "-q", folder / "pgbouncer.ini"], **cluster.as_user)
        self.url = f"{cluster.url}&port=6432"
        wait_for((folder / ".s.PGSQL.6432").exists)

    def close(self):
        self.process.kill()
        self.process.wait()


def pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
