"""What the stand-ins that speak HTTP share."""

import threading
from http.server import ThreadingHTTPServer


class LoopbackServer:
    """Serves on a free port, in a thread, for the length of a `with` block."""

    def __init__(self, handler):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), handler)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
