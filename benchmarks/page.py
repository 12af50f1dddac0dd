"""How fast the status page is with many keys and open incidents, and what an open page costs learning.

    python -m benchmarks.page [--keys 10000] [--incidents 1000]

It needs Chromium. The targets: each view loads in under a second, and an open page slows learning by under 5%.
"""

import argparse
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from tests.services import wait_until
from tests.services.browser import chromium
from tests.services.streamd import Streamd

START, READINGS, BROKEN_FOR = 1_790_000_000, 120, 3
HOSTS = {"kind": "anomaly", "topic": "metrics", "key": "host", "time": "ts", "features": ["cpu", "mem", "latency"]}
LOADS = 3
AT_REST = 0.03


def minutes(keys, broken):
    random = np.random.default_rng(0)
    for minute in range(READINGS):
        values = random.normal([40, 60, 100], [2, 1, 5], (keys, 3)).round(2)
        values[:broken, 2] += 900 * (minute >= READINGS - BROKEN_FOR)
        for key, (cpu, mem, latency) in enumerate(values.tolist()):
            yield {"ts": START + 60 * minute, "host": f"host-{key}", "cpu": cpu, "mem": mem, "latency": latency}


def views(daemon):
    """Each one's address, and what it shows once it has loaded."""
    incident = daemon.get("hosts/incidents", type="anomaly", n=1)["incidents"][0]["incident"]
    return {
        "overview": ("", ".tiles li"),
        "incidents": ("pipelines/hosts/incidents", ".list li"),
        "incident search": ("pipelines/hosts/incidents?q=host-77", ".list li"),
        "an incident": (f"pipelines/hosts/incidents/{incident}", "[aria-label='Beside its group'] canvas"),
        "keys": ("pipelines/hosts/keys", ".tiles li"),
        "key search": ("pipelines/hosts/keys?q=host-77", ".tiles li"),
        "a key": ("pipelines/hosts/keys/host-77", "canvas"),
    }


def busy_share(daemon, seconds):
    """Queries and learning take turns on one thread, so learning loses at most this share of its time."""
    process = psutil.Process(daemon.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return (sum(process.cpu_times()[:2]) - before) / seconds


def measure(browser, daemon, url, shown, seconds):
    """The median time to load in a new tab, and the daemon's CPU while it stays open."""
    loads, busy = [], 0
    for load in range(LOADS):
        with browser.new_page() as page:
            page.goto(url)
            loaded = page.wait_for_function("shown => document.querySelector(shown) && performance.now()", arg=shown)
            loads.append(loaded.json_value() / 1000)
            if not load:
                busy = busy_share(daemon, seconds)
    return statistics.median(loads), busy


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--incidents", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=10, help="for which each view is left open")
    options = parser.parse_args()
    with TemporaryDirectory() as folder, Streamd(Path(folder), {"pipelines": {"hosts": HOSTS}}) as daemon:
        daemon.send("metrics", minutes(options.keys, options.incidents))
        status = daemon.wait_for("hosts", timeout=600, events=options.keys * READINGS)
        print(f"{status['keys']:,} keys, {status['open_incidents']:,} open incidents")
        # Its last save comes a minute or two later, and would be laid to whichever view was open.
        learned = 1000 * time.time()
        wait_until(lambda: time.sleep(1) or (daemon.get("hosts")["saved_at"] or 0) > learned, 600, "a save")
        with chromium() as browser:
            while (idle := busy_share(daemon, options.seconds)) > AT_REST:
                print(f"waiting for the daemon to rest: {idle:.0%} of a core", flush=True)
            print(f"with no page open, it uses {idle:.1%} of a core")
            print(f"{'view':<16}{'loads in':>10}{'of a core':>16}")
            for name, (address, shown) in views(daemon).items():
                seconds, busy = measure(browser, daemon, f"{daemon.url}/#/{address}", shown, options.seconds)
                print(f"{name:<16}{seconds:>8.2f} s{busy:>16.1%}", flush=True)


if __name__ == "__main__":
    main()
