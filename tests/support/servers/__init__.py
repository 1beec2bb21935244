"""Real servers for tests and benchmarks, on loopback and free ports.

Each is a context manager. It can be paused (requests time out) or stopped (connections are refused), and it
restarts on the same port with its data.
"""

from tests.support.servers.kafka import KafkaServer
from tests.support.servers.process import ServerMissingError, find_free_port, find_program, wait_until
from tests.support.servers.prometheus import AlertmanagerServer, PrometheusServer
from tests.support.servers.receiver import WebhookReceiver
from tests.support.servers.redis import RedisServer
from tests.support.servers.tls import Certificates
from tests.support.servers.triton import TritonServer

__all__ = [
    "AlertmanagerServer",
    "Certificates",
    "KafkaServer",
    "PrometheusServer",
    "RedisServer",
    "ServerMissingError",
    "TritonServer",
    "WebhookReceiver",
    "find_free_port",
    "find_program",
    "wait_until",
]
