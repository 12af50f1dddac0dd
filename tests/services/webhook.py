"""An HTTP server on loopback that notes what it is posted."""

import json
from http.server import BaseHTTPRequestHandler

from tests.services.loopback import LoopbackServer


class Webhook(LoopbackServer):
    """`answer` gives the status for each body. Only bodies answered with 200 are `received`."""

    def __init__(self):
        self.received, self.headers, self.attempts = [], [], 0
        self.answer = lambda body: 200
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = hook.answer(body)
                hook.attempts += 1
                if status == 200:
                    hook.headers.append(self.headers)
                    hook.received.append(body)
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_): ...

        super().__init__(Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook"
