"""Authentication, and protection against cross-site requests and DNS rebinding."""

import hmac
from collections.abc import Callable
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from fastapi import HTTPException, Request
from pydantic import SecretStr

from emowatch.settings import Settings

SESSION_COOKIE = "emowatch_session"
SESSION_LIFETIME_SECONDS = 7 * 86400

_LOOPBACK_NETWORKS = (ip_network("127.0.0.0/8"), ip_network("::1/128"))


class AccessError(ValueError):
    """The settings would expose transcripts without authentication. The message names those to set."""


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _parse_hostname(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _matches_secret(token: str | None, secret: SecretStr | None) -> bool:
    return bool(token and secret and hmac.compare_digest(token.encode(), secret.get_secret_value().encode()))


def _get_bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class AccessPolicy:
    """Decides which requests may read transcripts or send turns."""

    def __init__(self, settings: Settings, host: str, clock: Callable[[], float]) -> None:
        """Build the policy for a server that listens on `host`. `clock` returns the Unix time.

        Raises:
            AccessError: `settings` would let remote clients read transcripts without authentication.
        """
        self._settings = settings
        self._clock = clock
        self._listens_on_loopback = _is_loopback(host)
        self._proxy_networks = settings.trusted_proxies or (
            _LOOPBACK_NETWORKS if self._listens_on_loopback else ()
        )
        self._allowed_hosts = {_parse_hostname(authority) for authority in settings.allowed_hosts}
        self._requires_authentication = bool(settings.token or settings.user_header)
        if not self._requires_authentication and (not self._listens_on_loopback or self._allowed_hosts):
            exposure = "through a proxy" if self._listens_on_loopback else f"on {host!r}"
            raise AccessError(
                f"transcripts are private, so serving them {exposure} requires credentials. "
                "Set EMOWATCH_TOKEN (generate one with `openssl rand -hex 24`), or "
                "EMOWATCH_USER_HEADER and EMOWATCH_TRUSTED_PROXIES if a proxy authenticates users"
            )
        if settings.user_header and (
            not self._proxy_networks or any(not network.prefixlen for network in self._proxy_networks)
        ):
            raise AccessError(
                f"any client could send the {settings.user_header} header: "
                "set EMOWATCH_TRUSTED_PROXIES to your proxy's address or network"
            )

    def check_origin(self, request: Request) -> None:
        """Raise `HTTPException` (403) if `request` is cross-site, or its host name is not allowed."""
        host = request.headers.get("host", "")
        hostname = _parse_hostname(host)
        # With DNS rebinding to 127.0.0.1, another site's pages are same-origin and can send any header.
        via_local_proxy = bool(
            self._settings.user_header and request.client and _is_loopback(request.client.host)
        )
        if (self._listens_on_loopback or via_local_proxy) and not (
            _is_loopback(hostname) or hostname in self._allowed_hosts
        ):
            raise HTTPException(
                403, f"the host name {hostname!r} is not allowed: add it to EMOWATCH_ALLOWED_HOSTS"
            )
        origin, fetch_site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
        if fetch_site == "same-origin":
            return
        if origin is None:
            # A link on another site, such as Slack, may open the dashboard but not the API.
            is_cross_site = fetch_site not in (None, "none") and request.scope["path"].startswith("/v1/")
        else:
            authority = origin.partition("://")[2]
            is_cross_site = bool(fetch_site) or not (
                authority == host or _parse_hostname(authority) in self._allowed_hosts
            )
        if is_cross_site:
            raise HTTPException(
                403,
                f"cross-site requests are not allowed: Origin is {origin!r},"
                f" and Sec-Fetch-Site is {fetch_site!r}",
            )

    def authenticate_user(self, request: Request) -> str | None:
        """Return the user name that a trusted proxy added to `request`, or None for another allowed client.

        Raises:
            HTTPException: `request` has no valid credentials (401 if a token is configured, otherwise 403).
        """
        header = self._settings.user_header
        names = request.headers.getlist(header) if header and self._is_from_trusted_proxy(request) else []
        # Starlette decodes headers as Latin-1, but proxies encode names as UTF-8.
        if len(names) == 1 and (name := names[0].encode("latin-1").decode(errors="replace").strip()):
            return name
        if (
            not self._requires_authentication
            or self.is_valid_token(_get_bearer_token(request))
            or self.has_valid_session(request)
        ):
            return None
        if self._settings.token:
            raise HTTPException(
                401, "send the token: Authorization: Bearer …", {"WWW-Authenticate": "Bearer"}
            )
        raise HTTPException(403, "sign in through the proxy")

    def authenticate_producer(self, request: Request) -> None:
        """Raise `HTTPException` unless `request` has the ingest token or passes `authenticate_user`.

        The ingest token may be a query parameter, because some webhook senders cannot set headers.
        """
        token = _get_bearer_token(request) or request.query_params.get("token")
        if not _matches_secret(token, self._settings.ingest_token):
            self.authenticate_user(request)

    def is_valid_token(self, token: str | None) -> bool:
        """Return whether `token` is the configured access token."""
        return _matches_secret(token, self._settings.token)

    def create_session(self) -> str:
        """Return a session cookie's value.

        It is signed with the token, so it is valid on every server and across restarts until that changes.
        """
        expiry = str(int(self._clock() + SESSION_LIFETIME_SECONDS))
        return f"{expiry}.{self._sign_expiry(expiry)}"

    def has_valid_session(self, request: Request) -> bool:
        """Return whether `request` has a correctly signed session cookie that has not expired."""
        expiry, _, signature = request.cookies.get(SESSION_COOKIE, "").partition(".")
        return (
            self._settings.token is not None
            and hmac.compare_digest(signature.encode(), self._sign_expiry(expiry).encode())
            and int(expiry) > self._clock()
        )

    def _sign_expiry(self, expiry: str) -> str:
        assert self._settings.token
        key = self._settings.token.get_secret_value().encode()
        return hmac.new(key, f"session until {expiry}".encode(), "sha256").hexdigest()

    def _is_from_trusted_proxy(self, request: Request) -> bool:
        if request.client is None:
            return False
        peer_address = ip_address(request.client.host)
        peer_address = getattr(peer_address, "ipv4_mapped", None) or peer_address
        return any(peer_address in network for network in self._proxy_networks)
