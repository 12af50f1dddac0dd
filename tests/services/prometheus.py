"""A real Prometheus that scrapes one daemon."""

import json
import subprocess
from contextlib import contextmanager

import httpx

from tests.services import free_port, require, wait_until


@contextmanager
def prometheus(folder, target_url):
    """Gives a function from a PromQL query to its samples."""
    job = {"job_name": "streamd", "static_configs": [{"targets": [target_url.removeprefix("http://")]}]}
    (config := folder / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'tsdb'}", f"--web.listen-address={address}"]
    with (
        subprocess.Popen([require("prometheus"), *options], stderr=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as client,
    ):
        try:
            wait_until(lambda: client.get("/-/ready").is_success, what="Prometheus", ignoring=httpx.TransportError)
            yield (
                lambda query: (
                    client.get("/api/v1/query", params={"query": query}).raise_for_status().json()["data"]["result"]
                )
            )
        finally:
            process.kill()
