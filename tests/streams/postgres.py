"""Start and stop a throwaway PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "hunter2-secret"


class Server:
    def __init__(self, programs):
        self._programs = programs
        # Not pytest's folder: a socket's path has to be short, and the server's user must enter.
        self._folder = Path(tempfile.mkdtemp(prefix="stoker-pg-"))
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.url = f"postgresql://stoker:{PASSWORD}@/postgres?host={self._folder}"

    @staticmethod
    def find_programs():
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        return found and Path(found).resolve().parent

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        login = ["--username=stoker", "--pwfile=password", "--auth=scram-sha-256"]
        self._run("initdb", *login, "--no-sync", "--encoding=UTF8", "--locale=C")
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = (
            f"-k {self._folder} -c listen_addresses= -c fsync=off -c timezone=America/New_York"
        )
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "--pgdata=data"]
        subprocess.run(
            command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL
        )
