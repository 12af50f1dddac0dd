"""Prints the speed table of docs/performance.md. Starts a broker, unless STREAMD_TEST_KAFKA names one."""

import argparse

from benchmarks.speed.bench import broker
from benchmarks.speed.latency import latency, live, million, refitting
from benchmarks.speed.replay import replay
from benchmarks.speed.starting import starting
from benchmarks.speed.table import print_table
from benchmarks.speed.throughput import (
    arrow,
    forecasting,
    formats,
    mixture,
    peers,
    pipelines,
    plain,
    ratings,
    shapes,
    supervised,
    variants,
)

_RACES = plain, forecasting, peers, supervised, ratings, mixture, arrow, replay, variants, shapes, formats, pipelines
CASES = {case.__name__: case for case in (*_RACES, live, latency, million, refitting, starting)}

parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
with broker() as kafka:
    print_table(row for name in arguments.only for row in CASES[name](kafka, arguments.rounds))
