"""A real PostgreSQL on 127.0.0.1, in a folder of its own."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.kafka.broker import free_port


def find_programs():
    """The folder named by STREAMDML_POSTGRES, else the one on the PATH, else Debian's newest."""
    if folder := os.environ.get("STREAMDML_POSTGRES"):
        found = shutil.which("initdb", path=folder)
    else:
        debian = Path("/usr/lib/postgresql").glob("[1-9][0-9]/bin/initdb")
        found = shutil.which("initdb") or max(debian, default=None)
    return found and Path(found).resolve().parent


@contextlib.contextmanager
def running(programs):
    """Yield a connection string."""
    # PostgreSQL will not run as root, and another user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as name:
        folder, port, password, owner = Path(name), free_port(), secrets.token_hex(), {}
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            import pwd

            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        def run(program, *arguments):
            command = [programs / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, check=True, **owner)

        (folder / "password").write_text(password)
        (folder / "password").chmod(0o644)
        login = ["--username=tester", "--pwfile=password", "--auth=scram-sha-256"]
        run("initdb", *login, "--no-sync", "--no-locale", "--encoding=UTF8")
        with (folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {port}\n")
            settings.write("unix_socket_directories = ''\nfsync = off\n")
        run("pg_ctl", "start", "--wait")
        try:
            yield f"postgresql://tester:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
