"""Fixtures for the dashboard server and the browser."""

from uuid import uuid4

import pytest

from tests.support.running import ThreadedServer, launch_chromium


@pytest.fixture
def start_server(tmp_path):
    """Return a function that starts a server. A test's servers share one store, by default SQLite."""
    servers = []

    def start_server(**options):
        servers.append(ThreadedServer(data_dir=tmp_path / "data", **options))
        return servers[-1]

    yield start_server
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(params=["sqlite", "redis"])
def store_settings(request):
    """Return the `start_server` options that select each store backend."""
    if request.param == "sqlite":
        return {}
    return {"redis": request.getfixturevalue("shared_redis").url, "redis_prefix": uuid4().hex}


@pytest.fixture(scope="module")
def browser():
    """Yield a browser. The scope is not `session`, because Playwright occupies the thread's event loop."""
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """Return a function that opens an isolated page. Script errors and external requests fail the test."""
    contexts, errors = [], []

    def open_page(url, reviewer_name=None, init_script="", **options):
        contexts.append(context := browser.new_context(viewport={"width": 1400, "height": 900}, **options))
        context.set_default_timeout(20_000)
        if reviewer_name:
            context.add_init_script(f"localStorage.setItem('emowatch.name', '{reviewer_name}')")
        page = context.new_page()
        page.add_init_script(init_script or ";")
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on(
            "request",
            lambda request: request.url.startswith("http://127.0.0.1:") or errors.append(request.url),
        )
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
