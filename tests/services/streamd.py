"""The real daemon, in a process of its own."""

import json
import signal
import subprocess
import sys
import uuid

import httpx

from tests.services import free_port, wait_until


def unique(prefix="test"):
    """A name for topics and groups on a shared broker."""
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


class Streamd:
    """Runs `streamd run` on a config given as a dict. `start` may be called again after `stop` or `kill`."""

    def __init__(self, folder, config):
        folder.mkdir(parents=True, exist_ok=True)
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.config = config | {"http": {"listen": f"127.0.0.1:{port}"} | config.get("http", {})}
        self.path, self._log = folder / "streamd.yaml", folder / "streamd.log"
        token = self.config["http"].get("token")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False)
        self.process = None
        self.path.write_text(json.dumps(self.config))

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__(True)
            raise

    def __exit__(self, failed=None, *_):
        self.kill()
        self.http.close()
        if failed:
            print(self.log[-8000:])

    def start(self, wait=True):
        self.path.write_text(json.dumps(self.config))
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command("run", self.path), stdout=log, stderr=log)
        if wait:
            wait_until(self.ready, timeout=200, what="streamd to be ready")
        return self

    def stop(self):
        """SIGTERM; gives the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def ready(self):
        assert self.process.poll() is None, f"streamd exited:\n{self.log[-4000:]}"
        try:
            return self.http.get("/-/ready").is_success
        except httpx.TransportError:
            return False

    def get(self, path, **parameters):
        """The JSON at a path under /v1/pipelines/."""
        return self.http.get(f"/v1/pipelines/{path}", params=parameters or None).raise_for_status().json()

    def post(self, path, body, **parameters):
        return self.http.post(f"/v1/pipelines/{path}", json=body, params=parameters or None).raise_for_status().json()

    def wait_for(self, pipeline, timeout=120, **at_least):
        """Wait until fields of a pipeline's status reach these values, and give the status."""

        def reached():
            status = self.get(pipeline)
            assert all(status[name] >= value for name, value in at_least.items()), status
            return status

        return wait_until(reached, timeout, f"{pipeline} to reach {at_least}", (httpx.HTTPError, AssertionError))

    def send(self, topic, events):
        self.cli("send", self.path, topic, "-", input="".join(json.dumps(event) + "\n" for event in events))

    def tail(self, topic):
        return [json.loads(line) for line in self.cli("tail", self.path, topic, "--all").stdout.splitlines()]

    def cli(self, *arguments, input="", check=True):
        done = subprocess.run(self._command(*arguments), input=input, capture_output=True, text=True, timeout=200)
        assert not (check and done.returncode), done.stderr
        return done

    @staticmethod
    def _command(*arguments):
        return [sys.executable, "-m", "streamd", *map(str, arguments)]
