"""A real S3, by SeaweedFS, with one bucket. It takes uploads about 15 s after its start."""

import contextlib
import copy
import os
import shutil
import subprocess
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.servers.support import BUCKET, HOST, QUICK_RETRIES, free_ports, wait_until

ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"
_SERVICES = ("master", "volume", "filer", "s3")
_ENVIRONMENT = {
    "PATH": os.defpath,
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
}
_INSTALLED_BY_CI = Path(__file__).resolve().parents[2] / "build" / "seaweedfs" / "bin" / "weed"


class SeaweedFs:
    @staticmethod
    def find_program():
        return shutil.which("weed") or shutil.which(_INSTALLED_BY_CI)

    def __enter__(self):
        if not (program := self.find_program()):
            raise RuntimeError("SeaweedFS is not installed")
        with contextlib.ExitStack() as stack:
            home = Path(stack.enter_context(tempfile.TemporaryDirectory("-weed")))
            names = [f"{x}.port{kind}" for x in _SERVICES for kind in ("", ".grpc")]
            self._ports = dict(zip(names, free_ports(len(names)), strict=True))
            self.endpoint = f"http://{HOST}:{self._ports['s3.port']}"
            environment = _ENVIRONMENT | {"HOME": str(home), "TMPDIR": str(home)}
            stack.callback(self._remove_sockets)
            with (home / "output").open("w") as output:
                command = [program, "server", *self._arguments(home)]
                self._process = subprocess.Popen(
                    command, cwd=home, env=environment, stdout=output, stderr=output
                )
            stack.enter_context(self._process)
            stack.callback(self._process.kill)  # Asked politely, it takes many seconds.
            wait_until(self._takes_objects, self._process, home / "output")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @property
    def storage_options(self):
        return {
            "endpoint": self.endpoint,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
            "retry_config": copy.deepcopy(QUICK_RETRIES),
        }

    def s3_url(self, key=""):
        return f"s3://{BUCKET}/{key}"

    def upload(self, path, key=None):
        """Copy a file or a folder, and give its URL. The key is its path, unless one is given."""
        path = Path(path)
        key = key or "/".join(path.parts[-3:])
        files = [x for x in path.rglob("*") if x.is_file()] if path.is_dir() else [path]
        store = self._store()
        with ThreadPoolExecutor(8) as threads:
            keys = [Path(key, x.relative_to(path)).as_posix() for x in files]
            list(threads.map(lambda name, x: store.put(name, x.read_bytes()), keys, files))
        return self.s3_url(key)

    def _store(self):
        from obstore.store import S3Store

        return S3Store(BUCKET, client_options={"allow_http": True}, **self.storage_options)

    def _takes_objects(self):
        from obstore.exceptions import BaseError

        folder = f"http://{HOST}:{self._ports['filer.port']}/buckets/{BUCKET}/"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError):  # It is not up yet, or has the bucket already.
            direct.open(urllib.request.Request(folder, method="POST")).close()
        try:
            store = self._store()
            store.put(".ready", bytes(100_000))
            store.delete(".ready")
        except (BaseError, OSError):
            return False
        return True

    def _remove_sockets(self):
        """No setting moves these out of /tmp."""
        for name in _SERVICES:
            port = self._ports[f"{name}.port.grpc"]
            Path(f"/tmp/seaweedfs-{name}-grpc-{port}.sock").unlink(missing_ok=True)

    def _arguments(self, home):
        settings = {
            "dir": home,
            "ip": HOST,
            "ip.bind": HOST,
            "master.telemetry": "false",
            "master.peers": "none",  # Without peers it waits for no election.
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": home / "filer.sock",
            "s3": "true",
            "s3.localSocket": home / "s3.sock",
            "s3.port.iceberg": 0,
        }
        return [f"-{name}={value}" for name, value in (settings | self._ports).items()]
