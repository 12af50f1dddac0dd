"""Twelve servers that each report once a second, and the faults that can be planted in them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any, NamedTuple

Reading = dict[str, float]

_LOAD_MEMORY = 0.8
"""The share of a host's load that carries over to the next second."""


class Role(NamedTuple):
    """The usual reading of a kind of server."""

    requests: float
    cpu: float
    mem: float
    latency_ms: float

    def at(self, load: float) -> Reading:
        """The reading at a load, which is in standard deviations from the usual."""
        return {
            "requests": self.requests * (1 + 0.15 * load),
            "cpu": self.cpu * (1 + 0.14 * load),
            "mem": self.mem * (1 + 0.01 * load),
            "latency_ms": self.latency_ms * (1 + 0.05 * load),
        }


_ROLES = {"web": Role(900, 35, 40, 25), "api": Role(420, 58, 55, 80), "db": Role(1500, 45, 76, 8)}
_NOISE = {"requests": 0.012, "cpu": 0.012, "mem": 0.01, "latency_ms": 0.04}
HOSTS = {f"{name}-{number}": role for number in range(1, 5) for name, role in _ROLES.items()}


class Trouble(NamedTuple):
    description: str
    seconds: int
    readings: Callable[[Role, Reading], Reading | None]
    """What a host reports in place of a healthy reading."""


TROUBLES = (
    Trouble(
        "latency spikes to five times its usual", 3, lambda _, usual: usual | {"latency_ms": 5 * usual["latency_ms"]}
    ),
    Trouble(
        "CPU rises as requests fall, though each stays in its usual range",
        8,
        lambda role, _: role.at(-1.8) | {"cpu": role.at(1.8)["cpu"]},
    ),
    Trouble("memory steps up by a quarter, and stays there", 40, lambda _, usual: usual | {"mem": 1.25 * usual["mem"]}),
    Trouble("it stops reporting", 25, lambda _, __: None),
)


@dataclass(frozen=True)
class Fault:
    """A trouble on one host. Times are milliseconds since the epoch."""

    host: str
    trouble: Trouble
    start: int

    @property
    def end(self) -> int:
        return self.start + 1000 * self.trouble.seconds


class Fleet:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._loads = dict.fromkeys(HOSTS, 0.0)
        self._faults: dict[str, Fault] = {}
        self._planted = count()

    def plant(self, time: int) -> Fault:
        """Start the next fault. Hosts take turns, and each round gives a host another trouble."""
        rounds, turn = divmod(next(self._planted), len(HOSTS))
        host = list(HOSTS)[5 * turn % len(HOSTS)]
        self._faults[host] = Fault(host, TROUBLES[(turn + rounds) % len(TROUBLES)], time)
        return self._faults[host]

    def metrics(self, time: int) -> list[dict[str, Any]]:
        """The events of one second."""
        events, gauss = [], self._random.gauss
        for host, role in HOSTS.items():
            self._loads[host] = _LOAD_MEMORY * self._loads[host] + gauss(0, math.sqrt(1 - _LOAD_MEMORY**2))
            healthy, fault = role.at(self._loads[host]), self._faults.get(host)
            reading = fault.trouble.readings(role, healthy) if fault and time < fault.end else healthy
            if reading:
                measured = {name: round(value * gauss(1, _NOISE[name]), 2) for name, value in reading.items()}
                events.append({"ts": time, "host": host} | measured)
        return events
