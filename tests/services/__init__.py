"""Real services for tests, and what they all need: ports, programs and waiting."""

import asyncio
import inspect
import os
import random
import shutil
import socket
import time

import pytest

# Below the range that the kernel gives to outgoing connections, so that none takes a port before its service does.
_PORTS = iter(random.SystemRandom().sample(range(15_000, 32_000), 17_000))


def free_port():
    """A loopback port that nothing uses, and that this process has not been given before."""
    for port in _PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise RuntimeError("no free port")


def require(program):
    """The path of a program. Without it the test is skipped, or fails under CI=true."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")
    return path


def wait_until(condition, timeout=60.0, what=None, ignoring=()):
    """Call `condition` until it gives something true, and return that. Errors in `ignoring` count as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        _check_deadline(deadline, what or condition, last)
        time.sleep(0.05)


async def eventually(condition, timeout=60.0, what=None, ignoring=()):
    """`wait_until` on an event loop. `condition` may return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = condition()
            if last := await last if inspect.isawaitable(last) else last:
                return last
        except ignoring as error:
            last = error
        _check_deadline(deadline, what or condition, last)
        await asyncio.sleep(0.02)


def _check_deadline(deadline, what, last):
    if time.monotonic() > deadline:
        raise AssertionError(f"timed out waiting for {what}; last saw {last!r}")
