"""A Ray cluster on loopback: a head that runs no rollouts, and nodes that can be killed."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.jobs import until

# Ray would swap 127.0.0.1 for an address that other computers can reach.
HOST = "127.0.0.2"
# Ray's head asks cloud providers where it is. The proxy, which is nobody, keeps that at home.
ON_LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    "http_proxy": "http://127.0.0.1:9",
    "no_proxy": f"127.0.0.1,{HOST},localhost",
}
IN_A_NAMESPACE = ("unshare", "--map-root-user", "--mount")


def processes_in(sessions):
    """Ray's processes leave their groups and overwrite their variables, but keep their session."""
    found = []
    for process in psutil.process_iter(["status"]):
        with suppress(OSError):
            if process.info["status"] != "zombie" and os.getsid(process.pid) in sessions:
                found.append(process)
    return found


def can_hide_folders():
    with suppress(OSError):
        return not subprocess.run([*IN_A_NAMESPACE, "true"], capture_output=True).returncode
    return False


class Cluster:
    """Where Linux allows it, the nodes find the folder `hidden` empty."""

    def __init__(self, hidden=None, env=None):
        with socket.create_server((HOST, 0)) as free:
            port = free.getsockname()[1]
        self.address, self.hidden, self._sessions = f"{HOST}:{port}", hidden, {}
        # Ray's sockets need a short path.
        self._folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")
        self.env = ON_LOOPBACK | {"RAY_TMPDIR": self._folder.name}
        self._env = os.environ | self.env | (env or {})
        self._start("head", "--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=no")
        self.env |= {"RAY_ADDRESS": self.address}

    def add_node(self, name, *options):
        hide = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.hidden]
        wrapper = [*IN_A_NAMESPACE, *hide] if self.hidden and can_hide_folders() else []
        self._start(name, f"--address={self.address}", "--num-cpus=2", *options, wrapper=wrapper)

    def kill_node(self, name):
        _kill(processes_in([self._sessions[name]]))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        until(lambda: not _kill(processes_in(self._sessions.values())))
        self._folder.cleanup()

    def _start(self, name, *options, wrapper=()):
        command = [*wrapper, Path(sys.executable).with_name("ray"), "start", *options]
        command += ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"]
        command += ["--dashboard-agent-listen-port=0", f"--node-ip-address={HOST}"]
        env = self._env | {"NODE_NAME": name}
        with tempfile.TemporaryFile() as said:
            options = {"env": env, "cwd": "/", "stdout": said, "stderr": said}
            starter = subprocess.Popen(command, start_new_session=True, **options)
            self._sessions[name] = starter.pid
            if starter.wait():
                said.seek(0)
                raise RuntimeError(said.read().decode())


def _kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    return processes
