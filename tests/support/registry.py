"""A fake Confluent schema registry on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from urllib.parse import urlsplit

import fastavro

TURN_SCHEMA = {
    "type": "record",
    "name": "Turn",
    "fields": [
        {"name": "conversation_id", "type": "long"},
        {"name": "speaker", "type": {"type": "enum", "name": "Speaker", "symbols": ["CUSTOMER", "BOT"]}},
        {"name": "text", "type": ["null", "string"]},
        {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}


def make_schema_id_prefix(schema_id):
    return b"\0" + schema_id.to_bytes(4)


class FakeSchemaRegistry(HTTPServer):
    """Serves `entries` by path, and logs `requests`. Set `status` to simulate an outage."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.entries = {"/schemas/ids/1": {"schema": json.dumps(TURN_SCHEMA)}}
        self.status, self.requests = None, []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        entry = self.server.entries.get(urlsplit(self.path).path)
        self.send_response(self.server.status or (200 if entry else 404))
        self.end_headers()
        self.wfile.write(
            b"<html>" if self.server.status else json.dumps(entry or {"error_code": 40403}).encode()
        )

    def log_message(self, *_):
        pass


def encode_avro(record, schema=TURN_SCHEMA):
    fastavro.schemaless_writer(buffer := BytesIO(), schema, record)
    return buffer.getvalue()
