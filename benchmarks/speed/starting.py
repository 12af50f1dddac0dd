"""How long streamd takes to start, and what it costs when nothing happens."""

import compileall
import os
import sysconfig
import time
from unittest.mock import patch

import psutil

import streamd
from benchmarks.speed.bench import Bench, cpu_meter
from benchmarks.speed.streams import Stream
from benchmarks.speed.table import Row, under
from tests.services import wait_until

IDLE_SECONDS = 20


def starting(kafka, rounds):
    for folder in sysconfig.get_path("purelib"), *streamd.__path__:
        compileall.compile_dir(folder, quiet=2, workers=0)  # as pip does, and other installers do not
    stream = Stream()
    with Bench(kafka, stream) as bench, patch.dict(os.environ, NUMBA_CACHE_DIR=str(bench.folder / "kernels")):
        daemon = bench.daemon({"hosts": {"kind": "anomaly", "key": "host", "features": stream.paths}})
        yield Row("`streamd --help`", [_seconds(daemon.cli, "--help") for _ in range(rounds)], "{:.2f} s", under(0.3))
        yield Row("First start, which compiles, to ready", [_seconds(daemon.start)], "{:.1f} s", under(20))
        bench.write(*stream.warm_up()[:2])
        daemon.wait_for("hosts", events=len(stream.warm_up().values))
        seconds = []
        for _ in range(rounds):
            assert daemon.stop() == 0
            seconds.append(_seconds(daemon.start))
        yield Row("A later start, to ready", seconds, "{:.1f} s", under(3))
        started = 1000 * psutil.Process(daemon.process.pid).create_time()
        wait_until(lambda: daemon.get("hosts")["saved_at"] > started, what="the save that follows a start")
        share = cpu_meter(daemon.process)
        time.sleep(IDLE_SECONDS)
        yield Row("Idle, as a share of a core", [share()], "{:.2%}", under(0.01))


def _seconds(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started
