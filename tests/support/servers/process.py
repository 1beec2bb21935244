"""The base class of the test servers, and helpers for ports, executables and polling."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"
_allocated_ports = set()


class ServerMissingError(Exception):
    """A required executable is not installed. The message says how to install it."""


def find_program(name, install_hint):
    """Return the path of the executable `name`, or raise `ServerMissingError` with `install_hint`."""
    if path := shutil.which(name):
        return path
    raise ServerMissingError(f"{Path(name).name} is not installed: {install_hint}")


def find_free_port():
    """Return an unused port below the ephemeral range, so that no client binds it during an outage."""
    # For the same reason, the pytest-xdist workers allocate from disjoint sets of ports.
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    worker_count = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    while True:
        port = random.SystemRandom().randrange(15_000 + worker_index, 32_000, worker_count)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            if port not in _allocated_ports:
                _allocated_ports.add(port)
                return port


def wait_until(condition, timeout=60, description=None):
    """Poll until `condition()` is true and return its value, or raise `TimeoutError` after `timeout` s."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout} s waiting for {description or condition.__name__}")
        time.sleep(0.05)
    return value


class Server:
    """A subprocess with its own process group, temporary directory, log file and fixed port.

    Subclasses implement `build_command()` and `is_ready()`.
    """

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"emowatch-{type(self).__name__}-"))
        self.port = find_free_port()
        self.process = None

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        """Spawn the process unless it is running, and wait until it is ready."""
        if not self.is_running:
            self._spawn()
        wait_until(self._poll_readiness, timeout=120, description=type(self).__name__)

    def stop(self):
        """Send SIGKILL to the process group."""
        if self.process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def pause(self):
        """Send SIGSTOP: connections stay open, but no request gets a response."""
        os.killpg(self.process.pid, signal.SIGSTOP)

    def resume(self):
        os.killpg(self.process.pid, signal.SIGCONT)

    def recover(self):
        """Resume the server if it is paused, or start it if it is stopped."""
        if self.is_running:
            self.resume()
        self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self.directory)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception):
        self.close()

    def _spawn(self, **popen_options):
        with (self.directory / "log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | popen_options
            self.process = subprocess.Popen(
                self.build_command(), start_new_session=True, text=True, **options
            )

    def _poll_readiness(self):
        if not self.is_running:
            raise RuntimeError(f"{type(self).__name__} exited:\n{self.log[-12_000:]}")
        return self.is_ready()
