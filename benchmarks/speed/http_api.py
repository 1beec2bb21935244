"""Times `emowatch serve` in embedded mode, with one turn per request."""

import asyncio
import time
from urllib.request import ProxyHandler, build_opener

import aiohttp

from benchmarks.speed import workloads
from benchmarks.speed.timing import Timing, get_cpu_seconds, get_peak_memory_mib, get_script_path
from tests.support.servers.process import Server

CLIENT_COUNT = 64


class EmbeddedServer(Server):
    def build_command(self):
        options = "--port", str(self.port), "--data-dir", self.directory / "data"
        return [get_script_path("emowatch"), "serve", *options]

    def is_ready(self):
        try:
            build_opener(ProxyHandler({})).open(f"http://{self.address}/readyz", timeout=5).close()
        except OSError:
            return False
        return True


def measure_server(dialogues, turn_count, duration_seconds):
    """Return the throughput on `turn_count` turns, and the latency at half of it for `duration_seconds`."""
    start_time = time.perf_counter()
    with EmbeddedServer() as server:
        startup_seconds = time.perf_counter() - start_time
        timing = asyncio.run(_send_load(server, dialogues, turn_count, duration_seconds))
        timing.startup_seconds = startup_seconds
        timing.peak_memory_mib = get_peak_memory_mib(server.process.pid)
    return timing


async def _send_load(server, dialogues, turn_count, duration_seconds):
    async with aiohttp.ClientSession(f"http://{server.address}", raise_for_status=True) as session:

        async def post_turn(turn, scheduled_time=0.0):
            async with session.post("/v1/turns", json=turn) as response:
                assert (await response.json())["events"]
            return time.perf_counter() - scheduled_time

        async def run_client(turns):
            for turn in turns:
                await post_turn(turn)

        turns = iter(workloads.interleave_turns(dialogues, turn_count, "throughput"))
        start_time, start_cpu_time = time.perf_counter(), get_cpu_seconds(server.process.pid)
        await asyncio.gather(*(run_client(turns) for _ in range(CLIENT_COUNT)))
        timing = Timing(
            turn_count, time.perf_counter() - start_time, get_cpu_seconds(server.process.pid) - start_cpu_time
        )

        rate, tasks = timing.rate / 2, []
        turns = workloads.interleave_turns(dialogues, int(rate * duration_seconds), "latency")
        start_time = time.perf_counter()
        for index, turn in enumerate(turns):
            scheduled_time = start_time + index / rate
            await asyncio.sleep(scheduled_time - time.perf_counter())
            tasks.append(asyncio.create_task(post_turn(turn, scheduled_time)))
        timing.record_latencies(rate, await asyncio.gather(*tasks))
    return timing
