"""The races. Rates are events per CPU second."""

from dataclasses import replace

from benchmarks.speed.bench import gaussian
from benchmarks.speed.entrants import Daemon, OnGetmany, Peer
from benchmarks.speed.fetch_only import LOOP
from benchmarks.speed.race import Race
from benchmarks.speed.streams import Stream

PLAIN, SALES, RATINGS = Stream(), Stream("sales"), Stream("ratings")
RIVER = "River GaussianScorer"
REGRESSION = {"kind": "regression", "model": "linear", "features": SALES.paths, "target": "price"}
CLASSIFICATION = {"kind": "classification", "model": "logistic", "features": SALES.paths, "target": "sold"}


def _hosts(stream=PLAIN, events=1_000_000, **settings):
    return Daemon(stream, {"hosts": gaussian(stream, **settings)}, events)


def _plain():
    return replace(_hosts(), name="the plain case")


def plain(kafka, rounds):
    for work, stream in ("one partition", PLAIN), ("four partitions", Stream(partitions=4)):
        race = Race(kafka, rounds, streamd=_hosts(stream, 2_000_000), river=Peer(stream, RIVER, 300_000))
        yield race.row(f"`gaussian`, diagonal (the plain case), on {work}", "streamd", ["river"], 6.5)


def peers(kafka, rounds):
    race = Race(
        kafka,
        rounds,
        diagonal=_hosts(),
        full=_hosts(covariance="full"),
        river=Peer(PLAIN, RIVER, 200_000),
        quix=Peer(PLAIN, "Quix Streams with River", 60_000),
        ceiling=Peer(PLAIN, LOOP, 1_000_000, module="fetch_only", finds_spikes=False),
        getmany=replace(_hosts(), name="on aiokafka's `getmany`", kind=OnGetmany),
    )
    yield race.row("The plain case, against Quix Streams", "diagonal", ["quix"], 3)
    yield race.row("`gaussian`, full covariance", "full", ["river", "quix"], 3)
    yield race.row("The plain case, against only fetching and decoding", "diagonal", ["ceiling"], 0.8)
    yield race.row("The plain case, against streamd on the stock consumer", "diagonal", ["getmany"], 1.25)


def forecasting(kafka, rounds):
    race = Race(kafka, rounds, auto=_hosts(model="auto", covariance="full"), river=Peer(PLAIN, RIVER, 200_000))
    yield race.row("`auto`, with a forecaster for every key", "auto", ["river"], 3)


def supervised(kafka, rounds):
    for settings, river, loss in (REGRESSION, "Linear", "squared"), (CLASSIFICATION, "Logistic", "logistic"):
        race = Race(
            kafka,
            rounds,
            line=Daemon(SALES, {"sales": settings}),
            auto=Daemon(SALES, {"sales": settings | {"model": "auto"}}),
            river=Peer(SALES, f"River {river}Regression"),
            wabbit=Peer(SALES, f"Vowpal Wabbit, {loss} loss"),
        )
        yield race.row(f"SGD {settings['kind']}", "line", ["river", "wabbit"], 5)
        yield race.row(f"`auto` {settings['kind']}, refits included", "auto", ["river"], 2)


def ratings(kafka, rounds):
    settings = {"kind": "recommender", "user": "user", "item": "item", "rating": "rating"}
    race = Race(
        kafka,
        rounds,
        alone=Daemon(RATINGS, {"movies": settings | {"ranker": False}}),
        ranked=Daemon(RATINGS, {"movies": settings}, 300_000),
        river=Peer(RATINGS, "River BiasedMF"),
    )
    yield race.row("Ratings alone", "alone", ["river"], 4)
    yield race.row("Ratings with the ranker", "ranked", ["river"], 2)


def mixture(kafka, rounds):
    stream = Stream(keys=1)
    race = Race(
        kafka,
        rounds,
        streamd=Daemon(stream, {"hosts": {"kind": "anomaly", "model": "mixture", "features": stream.paths}}, 500_000),
        river=Peer(stream, "River HalfSpaceTrees", 30_000, finds_spikes=False),
    )
    yield race.row("`mixture`", "streamd", ["river"], 6)


def arrow(kafka, rounds):
    race = Race(kafka, rounds, streamd=_hosts(Stream(format="arrow"), 4_000_000))
    yield race.millions("Arrow records of 1,000 events", "streamd", 5)


def variants(kafka, rounds):
    race = Race(
        kafka,
        rounds,
        plain=_plain(),
        bad=_hosts(Stream(bad_every=100)),
        one=_hosts(Stream(keys=1)),
        million=_hosts(Stream(keys=1_000_000)),
        partitions=_hosts(Stream(partitions=8)),
        embedded=replace(_hosts(events=500_000), embedded=True),
    )
    yield race.row("1% bad records", "bad", ["plain"], 0.8)
    yield race.row("1 key", "one", ["plain"])
    yield race.row("1,000,000 keys", "million", ["plain"], 0.45)
    yield race.row("8 partitions", "partitions", ["plain"])
    yield race.row("The embedded log", "embedded", ["plain"])


def shapes(kafka, rounds):
    for work, stream, events, results in (
        ("3 features", Stream(features=3), 1_000_000, False),
        ("100 features", Stream(features=100), 200_000, False),
        ("Nested JSON with unused fields", Stream(nested=True), 600_000, False),
        ("`results: true`", PLAIN, 600_000, True),
    ):
        river = Peer(stream, RIVER, events // 5, results)
        race = Race(kafka, rounds, streamd=_hosts(stream, events, results=results), river=river)
        yield race.row(work, "streamd", ["river"])


def formats(kafka, rounds):
    """River reads each with that format's usual library."""
    for work, stream, events, target in (
        ("Avro", Stream(format="avro"), 1_000_000, 6),
        ("Protobuf", Stream(format="protobuf"), 1_000_000, 3),
        ("OTLP, in records of 100 points", Stream(format="otlp", features=1), 600_000, 3),
        ("Influx", Stream(format="influx"), 400_000, 3),
        ("Debezium, as JSON without schemas", Stream(format="debezium"), 400_000, 3),
    ):
        race = Race(kafka, rounds, streamd=_hosts(stream, events), river=Peer(stream, RIVER, 200_000))
        yield race.row(work, "streamd", ["river"], target)


def pipelines(kafka, rounds):
    segments = {"kind": "clustering", "features": SALES.paths}
    several = {"hosts": gaussian(SALES), "price": REGRESSION, "sold": CLASSIFICATION, "segments": segments}
    race = Race(kafka, rounds, plain=_plain(), several=Daemon(SALES, several, 300_000))
    yield race.row("Four pipelines of four kinds, each learning every event", "several", ["plain"])
