"""Authentication and cross-site request protection."""

import pytest

from emowatch.settings import Settings
from emowatch.web.auth import SESSION_LIFETIME_SECONDS, AccessError, AccessPolicy
from tests.support.dialogue import make_user_turn
from tests.support.fakes import FakeClock
from tests.support.running import TOKEN

BEARER_HEADERS = {"Authorization": f"Bearer {TOKEN}"}
PROXY_SETTINGS = {"user_header": "X-Forwarded-User"}


@pytest.mark.parametrize(
    ("host", "settings", "expected_message"),
    [
        ("0.0.0.0", {}, "EMOWATCH_TOKEN"),
        ("::", {}, "EMOWATCH_TOKEN"),
        ("", {}, "EMOWATCH_TOKEN"),
        ("localhost.example", {"ingest_token": TOKEN}, "EMOWATCH_TOKEN"),
        ("127.0.0.1", {"allowed_hosts": "watch.example"}, "through a proxy"),
        ("0.0.0.0", PROXY_SETTINGS, "EMOWATCH_TRUSTED_PROXIES"),
        ("0.0.0.0", PROXY_SETTINGS | {"trusted_proxies": "0.0.0.0/0"}, "EMOWATCH_TRUSTED_PROXIES"),
    ],
)
def test_settings_that_expose_transcripts_are_rejected(host, settings, expected_message):
    with pytest.raises(AccessError, match=expected_message):
        AccessPolicy(Settings(**settings), host, FakeClock())


def test_every_api_route_requires_the_token(start_server):
    server = start_server(host="0.0.0.0", token=TOKEN)
    paths = server.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/v1/")]
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "emowatch_session=9999999999.00"}):
        unprotected_routes = [
            route
            for route in routes
            if server.request(*route, json={"token": ""}, headers=headers).status_code != 401
        ]
        assert (len(routes) > 15, unprotected_routes) == (True, [("delete", "/v1/session")])
    assert (
        server.get("/v1/conversations", headers=BEARER_HEADERS | {"Host": "watch.example"}).status_code == 200
    )
    assert [server.get(path).status_code for path in ("/", "/metrics", "/healthz", "/readyz")] == [200] * 4


def test_session_expires_after_a_week_or_when_the_token_changes(start_server):
    server = start_server(token=TOKEN)
    cookie = server.post("/v1/session", json={"token": TOKEN}).headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=strict" in cookie, TOKEN in cookie) == (True, True, False)
    headers = {"Cookie": cookie.partition(";")[0]}
    assert start_server(token=TOKEN).get("/v1/alerts", headers=headers).status_code == 200
    assert start_server(token=TOKEN[::-1]).get("/v1/alerts", headers=headers).status_code == 401
    server.clock.now += SESSION_LIFETIME_SECONDS + 1
    assert server.get("/v1/alerts", headers=headers).status_code == 401


def test_ingest_token_allows_writes_but_not_reads(start_server):
    server = start_server(token=TOKEN[::-1], ingest_token=TOKEN)
    assert server.post("/v1/turns", json=make_user_turn("hi"), headers=BEARER_HEADERS).status_code == 200
    assert server.post(f"/v1/turns?token={TOKEN}", json=make_user_turn("hi")).status_code == 200
    assert server.get("/v1/conversations/c", headers=BEARER_HEADERS).status_code == 401


def test_user_header_sets_the_reviewer_and_is_trusted_only_from_the_proxy(start_server):
    server, user_headers = (
        start_server(allowed_hosts="watch.example", **PROXY_SETTINGS),
        {"X-Forwarded-User": "Zoë".encode()},
    )
    assert server.get("/v1/alerts").status_code == 403
    server.headers.update(user_headers | {"Host": "watch.example:8443"})
    server.send_turns(make_user_turn("idiot"))
    assert (
        server.review_alert(server.list_alerts()[0], "closed", name="Somebody else")["reviews"][0]["name"]
        == "Zoë"
    )
    assert server.get("/v1/alerts", headers={"Host": "other.example"}).status_code == 403
    remote_proxy_server = start_server(host="0.0.0.0", trusted_proxies="192.0.2.0/24", **PROXY_SETTINGS)
    assert (
        remote_proxy_server.get(
            "/v1/alerts", headers=user_headers | {"X-Forwarded-For": "192.0.2.1"}
        ).status_code
        == 403
    )


def test_loopback_server_rejects_cross_site_reads_and_writes(server):
    for headers in (
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert server.post("/v1/turns", json=make_user_turn("hi"), headers=headers).status_code == 403
        assert server.get("/v1/conversations", headers=headers).status_code == 403
    assert server.list_conversation_ids() == []
    for headers in ({"Host": "localhost:9000"}, {"Host": "[::1]:8000"}, {"Origin": server.url}):
        assert server.get("/v1/conversations", headers=headers).headers["cache-control"] == "no-store"
        assert server.get("/v1/conversations", headers=headers).status_code == 200
    page_response = server.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert page_response.status_code == 200
    assert "frame-ancestors 'none'" in page_response.headers["content-security-policy"]
