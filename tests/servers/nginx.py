"""A real nginx that serves a folder."""

import contextlib
import copy
import os
import shutil
import subprocess
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import NamedTuple

from tests.servers.support import (
    BACKLOG,
    HOST,
    QUICK_RETRIES,
    free_ports,
    key_of,
    listens,
    wait_until,
)

_ECHO_MODULE = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")
_CONFIG = """
load_module {echo_module};
{user}
daemon off;
pid nginx.pid;
error_log stderr;
worker_processes 1;
worker_rlimit_nofile 16384;
events {{ worker_connections 4096; multi_accept on; }}
http {{
    log_format sizes '$request_method $status $body_bytes_sent $http_range $request_uri';
    access_log {access_log};
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    sendfile on;
    keepalive_requests 1000000000; keepalive_time 24h; keepalive_timeout 1h;
    server {{
        listen {host}:{port} backlog={backlog};
        root "{folder}";
        location = /.ping {{ access_log off; return 204; }}
        location / {{ {delay} }}
        location @file {{ }}
    }}
}}
"""


class Request(NamedTuple):
    method: str
    key: str
    range: str | None
    status: int
    sent: int


class Nginx:
    """`delay` is the seconds before each answer. With `log`, there are `requests`."""

    def __init__(self, folder, delay=0.0, log=False):
        self.folder, self._delay, self._has_log = Path(folder).resolve(), delay, log

    @staticmethod
    def find_program():
        return _ECHO_MODULE.exists() and (shutil.which("nginx") or shutil.which("/usr/sbin/nginx"))

    def __enter__(self):
        if not (program := self.find_program()):
            raise RuntimeError("nginx and its echo module are not installed")
        with contextlib.ExitStack() as stack:
            self._home = home = Path(stack.enter_context(tempfile.TemporaryDirectory("-nginx")))
            [self.port] = free_ports(1)
            self.endpoint = f"http://{HOST}:{self.port}"
            (home / "nginx.conf").write_text(self._config())
            with (home / "output").open("w") as output:
                command = [program, "-p", home, "-c", "nginx.conf", "-e", "stderr"]
                process = stack.enter_context(subprocess.Popen(command, stderr=output))
            stack.callback(process.terminate)
            wait_until(lambda: listens(self.port), process, home / "output")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @property
    def storage_options(self):
        return {"retry_config": copy.deepcopy(QUICK_RETRIES)}

    @property
    def requests(self):
        """Those that have been answered."""
        return [
            Request(
                method,
                urllib.parse.unquote(path.partition("?")[0][1:]),
                None if span == "-" else span.removeprefix("bytes="),
                int(status),
                int(sent),
            )
            for method, status, sent, span, path in map(str.split, self._log_lines())
        ]

    def url(self, path=""):
        return f"{self.endpoint}/{urllib.parse.quote(key_of(path, self.folder), safe='/*')}"

    def clear(self):
        """Forget the requests so far."""
        self._log_lines()
        os.truncate(self._home / "access.log", 0)

    def _log_lines(self):
        # The one worker logs each answer before it turns to this request.
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"{self.endpoint}/.ping").close()
        return (self._home / "access.log").read_text().splitlines()

    def _config(self):
        return _CONFIG.format(
            echo_module=_ECHO_MODULE,
            # Root's workers would otherwise run as nobody, who cannot enter a test's folder.
            user="user root root;" if os.geteuid() == 0 else "",
            access_log="access.log sizes" if self._has_log else "off",
            host=HOST,
            port=self.port,
            backlog=BACKLOG,
            folder=self.folder,
            delay=f"echo_sleep {self._delay:.3f}; echo_exec @file;" if self._delay else "",
        )
