"""Measures the dashboard under load: turn-to-screen latency, and the conversation list's response time.

    python -m benchmarks.dashboard

It starts Redis, the tests' broker, a worker and `emowatch serve`; with --embedded, only `emowatch serve`, on
SQLite. Turns are sent to the open conversations at a fixed rate. One viewer is headless Chromium. The others
send the same requests as the page, at the same interval, and one in five uses a search or a filter.
Turn-to-screen latency is from just before an abusive turn is sent until Chromium renders its row.
"""

import argparse
import asyncio
import random
import statistics
import sys
import threading
import time
from contextlib import ExitStack
from itertools import count
from tempfile import TemporaryDirectory

import aiohttp
import psutil

from emowatch import Monitor
from emowatch.settings import Settings
from tests.support.fakes import FakeEngine
from tests.support.pipeline import Pipeline
from tests.support.running import CommandServer, build_environment, launch_chromium
from tests.support.servers import KafkaServer, RedisServer

USER_TEXTS = [
    "Hi, I'd like to move my delivery to Friday, please.",
    "Could you tell me when order {order_id} will be here?",
    "It is the blue kettle that I ordered last week.",
    "Do I need to be at home for it?",
    "Yes, the same address as before.",
    "Great, thanks for your help.",
    "Can I pay the rest in the shop?",
    "No, that's wrong, I said Friday.",
]
BOT_TEXTS = ["Of course. What is the order number?", "Order {order_id} is booked for Monday. Anything else?"]
FILTER_QUERIES = [{"q": "blue kettle"}, {"tag": "queue=queue-3"}]
REFRESH_INTERVAL_SECONDS = 0.25
INITIAL_TURN_COUNT = 6
FAKE_ENGINE_SCRIPT = """from emowatch import cli
from tests.support.launcher import LongRunningFakeEngine, override_name
override_name("monitor.core.open_engine", lambda _: LongRunningFakeEngine())
cli.main()"""
RENDER_TIME_SCRIPT = (
    "id => [...document.querySelectorAll('.row .id')].some(e => e.textContent == id) && Date.now()"
)


class FakeEngineServer(CommandServer):
    def build_command(self):
        return [sys.executable, "-c", FAKE_ENGINE_SCRIPT, "serve", "--port", str(self.port)]


def make_turn(rng, conversation_index, speaker):
    text = rng.choice(USER_TEXTS if speaker == "user" else BOT_TEXTS).format(order_id=conversation_index)
    tags = {"queue": f"queue-{conversation_index % 8}", "customer_id": conversation_index}
    return {"conversation_id": f"chat-{conversation_index}", "speaker": speaker, "text": text, "tags": tags}


def populate_store(settings, arguments):
    rng = random.Random(0)
    with Monitor(Settings(**settings), engine=FakeEngine() if arguments.fake else None) as monitor:
        for start in range(0, arguments.conversations, 250):
            conversation_indexes = range(start, min(start + 250, arguments.conversations))
            monitor.observe(
                make_turn(rng, index, ("user", "bot")[turn_index % 2])
                for turn_index in range(INITIAL_TURN_COUNT)
                for index in conversation_indexes
            )


class LoadGenerator(threading.Thread):
    """Sends turns through `send_turns` at `arguments.rate`, and simulates the viewers of `url`."""

    def __init__(self, url, send_turns, arguments):
        super().__init__(daemon=True)
        self.url, self.send_turns, self.arguments = url, send_turns, arguments
        self.list_latencies, self.sent_count, self.should_stop = [], 0, False

    def run(self):
        asyncio.run(self._generate_load())

    async def _generate_load(self):
        async with (
            aiohttp.ClientSession(self.url, raise_for_status=True) as session,
            asyncio.TaskGroup() as tasks,
        ):
            queries = [
                FILTER_QUERIES[index // 5 % 2] if index % 5 == 0 else {}
                for index in range(self.arguments.viewers - 1)
            ]
            viewers = [tasks.create_task(self._simulate_viewer(session, query)) for query in queries]
            await self._send_traffic()
            for viewer in viewers:
                viewer.cancel()

    async def _send_traffic(self):
        rng, start_time = random.Random(1), time.monotonic()
        while not self.should_stop:
            due_count = min(int((time.monotonic() - start_time) * self.arguments.rate) - self.sent_count, 500)
            conversation_indexes = [rng.randrange(self.arguments.conversations) for _ in range(due_count)]
            await asyncio.to_thread(
                self.send_turns,
                [make_turn(rng, index, rng.choice(("user", "bot"))) for index in conversation_indexes],
            )
            self.sent_count += due_count
            await asyncio.sleep(0.05)

    async def _simulate_viewer(self, session, query):
        changed = asyncio.Event()

        async def watch_changes():
            async with session.get("/v1/stream?type=status&type=change&type=alert", timeout=None) as stream:
                async for chunk in stream.content.iter_any():
                    if b"event: change" in chunk:
                        changed.set()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch_changes())
            for refresh_index in count():
                await changed.wait()
                changed.clear()
                request_time = time.perf_counter()
                async with session.get("/v1/conversations", params=query) as response:
                    await response.read()
                self.list_latencies.append(time.perf_counter() - request_time)
                if refresh_index % 12 == 0:
                    async with session.get("/v1/filters") as response:
                        await response.read()
                await asyncio.sleep(REFRESH_INTERVAL_SECONDS)


def measure_screen_latency(page, client, send_turns, probe_index):
    """Send an abusive turn, and return the seconds until `page` displays its conversation."""
    conversation_id, send_time = f"probe-{probe_index}", time.time()
    send_turns([{"conversation_id": conversation_id, "speaker": "user", "text": "You useless idiot."}])
    render_time = (
        page.wait_for_function(RENDER_TIME_SCRIPT, arg=conversation_id, timeout=60_000).json_value() / 1000
    )
    for alert in client.get_conversation(conversation_id)["alerts"]:
        client.review_alert(alert, "closed")
    return render_time - send_time


def format_row(name, latencies):
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    cells = " | ".join(
        f"{1000 * seconds:,.0f} ms" for seconds in (percentiles[49], percentiles[94], max(latencies))
    )
    return f"| {name} | {cells} | {len(latencies):,} |"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--conversations", type=int, default=10_000)
    parser.add_argument("--viewers", type=int, default=20)
    parser.add_argument("--rate", type=int, default=200, help="turns per second")
    parser.add_argument("--probes", type=int, default=60)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--fake", action="store_true", help="the tests' fake engine instead of the model")
    arguments = parser.parse_args()

    with ExitStack() as stack:
        pipeline = None
        if arguments.embedded:
            settings = {"data_dir": stack.enter_context(TemporaryDirectory()), "threads": 1}
        else:
            servers = stack.enter_context(KafkaServer()), stack.enter_context(RedisServer())
            pipeline = stack.enter_context(Pipeline(*servers, fake_model="1" if arguments.fake else None))
            settings = pipeline.settings
        populate_store(settings, arguments)
        if pipeline:
            pipeline.start_worker()
        start_time = time.monotonic()
        server = stack.enter_context(
            (FakeEngineServer if arguments.fake else CommandServer)("serve", build_environment(**settings))
        )
        startup_seconds = time.monotonic() - start_time

        def send_turns(turns):
            if pipeline:
                pipeline.send_turns(turns, wait=False)
            else:
                server.client.send_turns(*turns)

        page = stack.enter_context(launch_chromium()).new_page(viewport={"width": 1440, "height": 900})
        page.goto(server.client.url)
        page.wait_for_selector(".row")
        process, rng = psutil.Process(server.process.pid), random.Random(2)
        load = LoadGenerator(server.client.url, send_turns, arguments)
        process.cpu_percent()
        start_time, screen_latencies = time.monotonic(), []
        load.start()
        for probe_index in range(arguments.probes):
            time.sleep(rng.uniform(0.3, 0.8))
            screen_latencies.append(measure_screen_latency(page, server.client, send_turns, probe_index))
        rate = load.sent_count / (time.monotonic() - start_time)
        cpu_percent, memory_bytes = process.cpu_percent(), process.memory_info().rss
        if not load.is_alive():
            sys.exit("The load generator crashed, so the measurements are invalid.")
        load.should_stop = True
        load.join()
        open_count = server.client.get_json("conversations")["totals"]["open"]

    deployment = "Embedded on SQLite" if arguments.embedded else "Through Kafka, one worker and Redis"
    print(
        f"{deployment}, {'fake engine' if arguments.fake else 'shipped model'}: "
        f"{open_count:,} open conversations, {arguments.viewers} viewers, {rate:.0f} turns per second.\n"
        f"The server was ready in {startup_seconds:.1f} s, and used {cpu_percent:.0f}% "
        f"of a core and {memory_bytes / 2**20:.0f} MiB.\n"
    )
    print("| | p50 | p95 | max | samples |\n|---|---|---|---|---|")
    print(
        format_row("turn to screen", screen_latencies),
        format_row("conversation list", load.list_latencies),
        sep="\n",
    )


if __name__ == "__main__":
    main()
