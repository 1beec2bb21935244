"""A loopback proxy that adds TLS, client certificates, SASL and CreateTopics to the mock broker.

It implements these features of a managed cluster from Kafka's protocol guide and RFC 5802, and forwards every
other request.
"""

import asyncio
import base64
import hashlib
import hmac
import io
import ssl
import struct
import threading
from contextlib import suppress

import aiokafka.protocol.metadata
from aiokafka.protocol.admin import CreateTopicsRequest_v0

from tests.support.servers import find_free_port
from tests.support.servers.process import HOST

METADATA, SASL_HANDSHAKE, API_VERSIONS, CREATE_TOPICS, SASL_AUTHENTICATE = 3, 17, 18, 19, 36
AUTHENTICATION_FAILED = 58
USERNAME, PASSWORD = "ann", "correct horse"


def _encode_string(text):
    return struct.pack(">h", len(text)) + text.encode()


def _authenticate_plain(first_message):
    if first_message.decode().split("\0")[1:] != [USERNAME, PASSWORD]:
        raise PermissionError
    return b""
    yield  # Makes this a generator, like `_authenticate_scram`.


def _authenticate_scram(first_message, digest):
    first_message_bare = first_message.decode().removeprefix("n,,")
    fields = dict(pair.split("=", 1) for pair in first_message_bare.split(","))
    challenge = f"r={fields['r']}server,s={base64.b64encode(b'salt').decode()},i=4096"
    final_message, _, proof = (yield challenge.encode()).decode().rpartition(",p=")
    salted_password = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), b"salt", 4096)
    auth_message = f"{first_message_bare},{challenge},{final_message}".encode()
    client_key = hmac.digest(salted_password, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), auth_message, digest)
    expected = bytes(
        key_byte ^ signature_byte for key_byte, signature_byte in zip(client_key, signature, strict=True)
    )
    if fields["n"] != USERNAME or base64.b64decode(proof) != expected:
        raise PermissionError
    return b"v=" + base64.b64encode(
        hmac.digest(hmac.digest(salted_password, b"Server Key", digest), auth_message, digest)
    )


class Gateway:
    """A proxy for `kafka`. `tls` requires a client certificate, and `sasl` names a required mechanism."""

    def __init__(self, kafka, tls=None, sasl=None):
        self.port = find_free_port()
        self.address = f"{HOST}:{self.port}"
        self.created_topics = {}
        """Maps each created topic to its partition count and replication factor."""
        self.create_error_code = 0
        self._kafka, self._sasl, self._ssl_context = kafka, sasl, None
        if tls:
            self._ssl_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls.ca)
            self._ssl_context.load_cert_chain(tls.cert, tls.key)
            self._ssl_context.verify_mode = ssl.CERT_REQUIRED

    def __enter__(self):
        self._kafka.advertise_port(self.port)
        listening_event = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run_server(listening_event)))
        self._thread.start()
        listening_event.wait()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join()
        self._kafka.advertise_port(self._kafka.port)

    async def _run_server(self, listening_event):
        self._loop, self._stop_event = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._proxy_connection, HOST, self.port, ssl=self._ssl_context)
        listening_event.set()
        await self._stop_event.wait()
        server.close()

    async def _proxy_connection(self, client_reader, client_writer):
        broker_reader, broker_writer = await asyncio.open_connection(HOST, self._kafka.port)
        is_authenticated, exchange = not self._sasl, None
        with suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                request = await _read_frame(client_reader)
                api_key, version, correlation_id, client_id_length = struct.unpack_from(">hh4sh", request)
                body = request[10 + client_id_length :]
                if api_key == SASL_HANDSHAKE:
                    response = struct.pack(">hi", 0, 1) + _encode_string(self._sasl)
                elif api_key == SASL_AUTHENTICATE:
                    error_code, sasl_bytes = 0, b""
                    try:
                        if exchange is None:
                            exchange = self._start_sasl_exchange(body[4:])
                            sasl_bytes = next(exchange)
                        else:
                            exchange.send(body[4:])
                    except StopIteration as completion:
                        is_authenticated, sasl_bytes = True, completion.value
                    except PermissionError:
                        error_code = AUTHENTICATION_FAILED
                    response = struct.pack(">hhi", error_code, -1, len(sasl_bytes)) + sasl_bytes
                elif not is_authenticated and api_key != API_VERSIONS:
                    break
                elif api_key == CREATE_TOPICS:
                    response = self._create_topics(body)
                else:
                    broker_writer.write(struct.pack(">i", len(request)) + request)
                    response = (await _read_frame(broker_reader))[4:]
                    if api_key == API_VERSIONS:
                        response = _add_api_versions(response)
                    elif api_key == METADATA:
                        response = _set_controller_id(response, version)
                client_writer.write(struct.pack(">i", len(response) + 4) + correlation_id + response)
        client_writer.close()
        broker_writer.close()

    def _start_sasl_exchange(self, first_message):
        return (
            _authenticate_plain(first_message)
            if self._sasl == "PLAIN"
            else _authenticate_scram(first_message, "sha" + self._sasl[-3:])
        )

    def _create_topics(self, body):
        topics, _ = CreateTopicsRequest_v0.SCHEMA.decode(io.BytesIO(body))
        response = struct.pack(">i", len(topics))
        for name, partitions, replication, *_ in topics:
            if not self.create_error_code:
                self._kafka.create_topic(name, partitions)
                self.created_topics[name] = partitions, replication
            response += _encode_string(name) + struct.pack(">h", self.create_error_code)
        return response


async def _read_frame(reader):
    [size] = struct.unpack(">i", await reader.readexactly(4))
    return await reader.readexactly(size)


def _set_controller_id(response, version):
    metadata = getattr(aiokafka.protocol.metadata, f"MetadataResponse_v{version}").decode(response)
    metadata.controller_id = metadata.brokers[0][0]
    return metadata.encode()


def _add_api_versions(response):
    extra_apis = [(SASL_HANDSHAKE, 1, 1), (SASL_AUTHENTICATE, 0, 0), (CREATE_TOPICS, 0, 0)]
    error_code, api_count = struct.unpack_from(">hi", response)
    api_entries = response[6 : 6 + 6 * api_count] + b"".join(
        struct.pack(">hhh", *api_entry) for api_entry in extra_apis
    )
    return struct.pack(">hi", error_code, api_count + len(extra_apis)) + api_entries
