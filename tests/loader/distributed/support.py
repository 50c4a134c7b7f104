"""Starts jobs whose processes talk over the loopback interface alone."""

import os
import subprocess
import sys

LOOPBACK = "127.0.0.1"


def start(*arguments, **options):
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "JAX_PLATFORMS": "cpu",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, text=True, **pipes, **options)


def finish(process):
    """A hang ends in SIGTERM, which torchrun passes on to its ranks."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.terminate()
        process.wait()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def torchrun(ranks, *arguments, **options):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={LOOPBACK}:0", f"--local-addr={LOOPBACK}"]
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting]
    return finish(start(*launcher, *arguments, **options))
