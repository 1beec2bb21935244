"""A Redis server with the configuration that emowatch requires: persistence, and no eviction."""

import redis

from tests.support.servers.process import HOST, Server, find_program


class RedisServer(Server):
    """`options` are extra redis-server arguments. With `tls` (`Certificates`), it accepts only TLS."""

    def __init__(self, *options, tls=None):
        self.executable = find_program("redis-server", "apt-get install redis-server")
        super().__init__()
        self.options = options
        self.tls = tls

    @property
    def url(self):
        if not self.tls:
            return f"redis://{self.address}/0"
        tls_query = f"ssl_ca_certs={self.tls.ca}&ssl_certfile={self.tls.cert}&ssl_keyfile={self.tls.key}"
        return f"rediss://{self.address}/0?{tls_query}"

    def create_client(self):
        return redis.Redis.from_url(self.url)

    def build_command(self):
        port_options = ["--port", self.port]
        if self.tls:
            port_options = ["--port", 0, "--tls-port", self.port, "--tls-ca-cert-file", self.tls.ca]
            port_options += ["--tls-cert-file", self.tls.cert, "--tls-key-file", self.tls.key]
        # A write reaches the kernel before its reply, so it survives kill -9 without the cost of fsync.
        persistence_options = [
            "--dir",
            self.directory,
            "--appendonly",
            "yes",
            "--appendfsync",
            "no",
            "--save",
            "",
        ]
        options = ("--bind", HOST, *port_options, *persistence_options, *self.options)
        return [self.executable, *map(str, options)]

    def is_ready(self):
        try:
            with self.create_client() as client:
                return client.ping()
        except redis.ConnectionError:
            return False
