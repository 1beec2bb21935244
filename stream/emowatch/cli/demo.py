"""The `emowatch demo` command, which shows simulated traffic on the dashboard."""

from typing import Annotated

import typer

from emowatch.cli.analyze import Model
from emowatch.cli.serve import Host, Port, exit_on_server_error
from emowatch.console.error_handling import load_settings, print_warning


def run_demo(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    open_browser: Annotated[
        bool,
        typer.Option(
            "--browser/--no-browser", help="Open the dashboard in a browser when run from a terminal."
        ),
    ] = True,
    model: Model = None,
) -> None:
    """Show sample conversations on the dashboard, without external services or persistent storage."""
    import os
    import sys
    import threading
    import webbrowser
    from tempfile import TemporaryDirectory

    from emowatch.demo.simulator import TrafficSimulator
    from emowatch.web import server
    from emowatch.web.service import DashboardService

    with TemporaryDirectory(prefix="emowatch-demo-") as data_directory:
        # Override the environment, so that samples never reach a real store, topic or webhook.
        disabled_settings = dict.fromkeys(("kafka", "redis", "triton", "webhooks", "chat_url"))
        settings = load_settings(data_dir=data_directory, model=model).model_copy(update=disabled_settings)
        with exit_on_server_error():
            service = DashboardService(settings, host, demo=True)
            listener = server.open_listener(host, port)
        url = server.get_url(listener)
        print_warning(f"The demo is at {url}. Press Ctrl-C to stop it.")
        # Without a display, `webbrowser` would start a text-mode browser in this terminal.
        has_display = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
        if open_browser and has_display and sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        simulator = TrafficSimulator(service)
        server.serve_until_signal(
            service, listener, simulator.simulate_live_traffic, simulator.backfill_history
        )
