"""Runs the dashboard server for tests, in a thread or a subprocess, and provides its clients."""

import asyncio
import json
import os
import shutil
import signal
import sys
import threading
from contextlib import contextmanager, suppress
from urllib.parse import quote

import httpx
from playwright.sync_api import sync_playwright

from emowatch.settings import Settings
from emowatch.web import server
from emowatch.web.service import DashboardService
from tests.support.fakes import FakeClock, FakeEngine
from tests.support.servers import wait_until
from tests.support.servers.process import Server, find_program

TOKEN = "a-token-of-24-characters"


@contextmanager
def launch_chromium():
    """Yield a headless Playwright browser that uses the installed Chrome or Chromium."""
    path = shutil.which("google-chrome") or find_program("chromium", "apt-get install chromium")
    disabled_features = ("gpu", "quic", "background-networking", "component-update", "sync")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[f"--disable-{feature}" for feature in disabled_features]
        )


class ApiClient(httpx.Client):
    """An HTTP client for the API at `url`. Its API methods, except `correct_turn`, raise on errors."""

    def __init__(self, url, **options):
        super().__init__(base_url=url, trust_env=False, timeout=30, **options)
        self.url = url

    def get_json(self, path, **query):
        return self.get(f"/v1/{path}", params=query).raise_for_status().json()

    def send_turns(self, *turns):
        return self.post("/v1/turns", json=turns).raise_for_status().json()

    def get_conversation(self, conversation_id="c"):
        return self.get_json(f"conversations/{quote(conversation_id, safe='')}")

    def list_conversation_ids(self, **query):
        return [row["conversation_id"] for row in self.get_json("conversations", **query)["conversations"]]

    def list_alerts(self, **query):
        return self.get_json("alerts", **query)["alerts"]

    def review_alert(self, alert, status, name="Ana", **fields):
        body = {"status": status, "name": name, **fields}
        return self.post(f"/v1/alerts/{alert['id']}/reviews", json=body).raise_for_status().json()

    def correct_turn(self, turn_id, label, conversation_id="c"):
        body = {"conversation_id": conversation_id, "turn_id": turn_id, "label": label, "name": "Ana"}
        return self.post("/v1/corrections", json=body)

    @contextmanager
    def subscribe(self, *event_types):
        """Yield an iterator of the (event type, data) pairs that follow the stream's initial status event."""

        def parse_events(lines):
            for line in lines:
                if line.startswith("event: "):
                    yield line.removeprefix("event: "), json.loads(next(lines).removeprefix("data: "))

        with self.stream("GET", "/v1/stream", params={"type": event_types}) as response:
            events = parse_events(response.iter_lines())
            assert next(events)[0] == "status"
            yield events


class ThreadedServer(ApiClient):
    """A server in a thread, with a fake engine and clock, and also a client for that server.

    It always listens on 127.0.0.1. `host` affects only the access policy.
    """

    def __init__(self, host="127.0.0.1", clock=None, **settings):
        self.clock, self.engine = clock or FakeClock(), FakeEngine()
        self.service = DashboardService(Settings(**settings), host, engine=self.engine, clock=self.clock)
        listener = server.open_listener("127.0.0.1", 0)
        super().__init__(server.get_url(listener))
        self._http_server = server.create_http_server(self.service)
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener)])
        self._thread.start()
        updater = self.service.index_updater
        wait_until(lambda: updater.is_loaded or updater.get_stale_reason().startswith("The store"))

    async def _serve(self, listener):
        self._loop = asyncio.get_running_loop()
        await server.run_server(self._http_server, self.service, listener)

    def advance_clock(self, seconds):
        """Advance the fake clock by `seconds`, run the periodic maintenance and synchronize the index."""
        self.clock.now += seconds
        self.service.turn_sink.run_maintenance()
        asyncio.run_coroutine_threadsafe(self.service.index_updater.sync_index(), self._loop).result()

    def stop(self):
        if self._thread.is_alive():
            self._http_server.force_exit = self._http_server.should_exit = True
            self._thread.join()
            self.service.store.close()
            self.close()


def build_environment(**settings):
    """Return this process's environment, with `settings` as its only `EMOWATCH_` variables."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("EMOWATCH_")}
    return inherited | {f"EMOWATCH_{name.upper()}": str(value) for name, value in settings.items()}


class CommandServer(Server):
    """The subcommand `name`, which is `serve` or `demo`, in a subprocess with `environment`."""

    def __init__(self, name, environment):
        super().__init__()
        self._name, self._environment = name, environment
        self.client = ApiClient(f"http://{self.address}")

    def build_command(self):
        return [
            sys.executable,
            "-c",
            "from emowatch.cli import main; main()",
            self._name,
            "--port",
            str(self.port),
        ]

    def _spawn(self):
        super()._spawn(env=self._environment)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.client.get("/readyz").status_code == 200

    def terminate(self):
        """Send SIGTERM and return the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout=30)
