"""An HTTP server that records the webhook requests that it receives."""

import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers.process import HOST, find_free_port

Request = namedtuple("Request", "path headers body status")


class WebhookReceiver:
    """`choose_status` maps a request's JSON payload to the status code. `response_headers` are sent too."""

    def __init__(self):
        self.port = find_free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.requests = []
        self.choose_status = lambda payload: 200
        self.response_headers = {}
        self._server = None

    def get_accepted_payloads(self, path="/"):
        """Return the JSON payloads of the requests to `path` that got status 200."""
        return [
            json.loads(request.body)
            for request in self.requests
            if request.status == 200 and request.path == path
        ]

    def start(self):
        self._server = ThreadingHTTPServer((HOST, self.port), _RequestHandler)
        self._server.receiver = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers["content-length"]))
        status = receiver.choose_status(json.loads(body))
        receiver.requests.append(Request(self.path, dict(self.headers), body, status))
        self.send_response(status)
        for name, value in receiver.response_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
