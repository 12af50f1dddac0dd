"""When many keys break together, one fleet incident speaks to the receivers for them all.

An incident that comes alone is sent at once. One that comes on the heels of another is held, to see how many follow:
many are folded into a fleet incident, and a few are sent after all. So is one that outlasts its fleet incident.
All of this runs on the watermark, so a replay gives the same pages.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from streamd.engine.incidents.lifecycle import Alert, Cause, Incidents, Level, Resolution
from streamd.engine.incidents.waves import MANY, MANY_OF_A_GROUP, TOGETHER, Wave

TYPE = "fleet"
NUMBER = "fleet_incident"
"""A label that tells open fleet incidents apart: Alertmanager would not tell of one that had another's labels."""
PATIENCE = 1.5
"""Readings within which the next key must break: one, and room for jitter."""
GATHERING = 30_000
"""The most milliseconds that a wave, once it is certain, waits for a fuller count."""
STRAGGLING = 4 * TOGETHER
"""Milliseconds after a fleet incident last grew in which it takes in like minor faults, as a slow rollout makes."""
RECOVERING = 2 * TOGETHER
"""Milliseconds that a fleet incident waits for its last few keys, which may be well and only cooling down."""
NAMED = 3
"""Keys, and features, that a summary names."""


def hold(incidents: Incidents, type: str, key: str, cause: Cause, level: Level, feature: str | None) -> Wave | None:
    """Count a key that breaks. Gives the wave in which its incident must wait, unless it comes alone."""
    wave = incidents.waves.get(type) or incidents.waves.setdefault(type, Wave())
    now, patience = cause.known_at, min(round(PATIENCE * cause.every), TOGETHER)
    wave.move_to(now)
    latest, before = wave.latest(), wave.excess()
    alone = latest is None or now - latest > patience or before <= 0
    wave.add(key, now)
    if wave.excess() >= MANY:
        soon = now + min(cause.every // 2, GATHERING)
        wave.due = min(wave.due, soon) if wave.held else soon
    elif alone and not (level == "minor" and any(_trailed(incidents, type, feature, now))):
        return None
    elif not wave.held or wave.excess() > before:
        wave.due = now + patience
    return wave


def advance(incidents: Incidents, now: int) -> Iterator[Alert]:
    """Do what has fallen due, in order of time."""
    while timers := [timer for timer in _timers(incidents) if _is_due(timer[0], now)]:
        due, type, fleet = min(timers)
        if fleet:
            yield from _end(incidents, incidents.open[fleet], due, "recovered")
        else:
            yield from _decide(incidents, type, due)


def resolve(incidents: Incidents, alert: Alert, cause: Cause, resolution: Resolution) -> Iterator[Alert]:
    """Close an incident, and its fleet incident if it was the last."""
    wave, now = incidents.waves.get(alert.type), cause.known_at
    if wave and alert.incident in wave.held:
        # However short, a fault is told. In the thick of a wave, weighing all its keys again for each would be slow.
        if wave.excess() >= MANY and (fleet := _followed(incidents, alert, now)):
            del wave.held[alert.incident]
            incidents.fold([alert], fleet)
        else:
            yield from _decide(incidents, alert.type, now)
    yield (alert := incidents.resolve(alert, cause, resolution))
    if wave and alert.key is not None and not incidents.of_key(alert.key, alert.type):
        wave.remove(alert.key)
    if wave and alert.part_of:
        fleet, left = incidents.open[alert.part_of], incidents.members[alert.part_of]
        if not left:
            yield from _end(incidents, fleet, cause.time, resolution)
        elif _are_few(incidents, fleet):
            wave.ending.setdefault(fleet.incident, now + RECOVERING)


def _timers(incidents: Incidents) -> Iterator[tuple[int, str, str]]:
    for type, wave in incidents.waves.items():
        if wave.held:
            yield wave.due, type, ""
        yield from ((due, type, fleet) for fleet, due in wave.ending.items())


def _is_due(due: int, now: int) -> bool:
    """No wait is longer than `RECOVERING`, so one far ahead was set by a wrong clock that has since come back."""
    return not now < due <= now + RECOVERING + TOGETHER


def _decide(incidents: Incidents, type: str, now: int) -> Iterator[Alert]:
    """Fold the held incidents that are among many, and send the rest."""
    wave = incidents.waves[type]
    held, wave.held = wave.held, {}
    recent = [alert for key in wave.recent for alert in _newest(incidents.of_key(key, type))]
    together = _together(incidents, recent, wave.excess() >= MANY)
    if any(alert.incident in held for alert in together):
        yield _fold(incidents, together, now)
    for alert in [alert for incident in held if not (alert := incidents.open[incident]).part_of]:
        if alert.level == "minor" and (fleet := _followed(incidents, alert, now)):
            yield _grow(incidents, fleet, [alert], now)
        else:
            yield incidents.update(alert, now, notify=True)


def _followed(incidents: Incidents, alert: Alert, now: int) -> Alert | None:
    trailed = _trailed(incidents, alert.type, alert.feature, now)
    return next((fleet for fleet in trailed if _fits(incidents, fleet, alert.labels)), None)


def _trailed(incidents: Incidents, type: str, feature: str | None, now: int) -> Iterator[Alert]:
    """The fleet incidents of which a fault of this feature could be a straggler."""
    for fleet in incidents.of_key(None, TYPE):
        alike = fleet.details["type"] == type and feature in (fleet.details["keys_by_feature"] or [None])
        if alike and now - fleet.time <= STRAGGLING and fleet.incident not in incidents.waves[type].ending:
            yield fleet


def _newest(alerts: Sequence[Alert]) -> list[Alert]:
    """Of one key's incidents, leaves out those that were open well before it last broke."""
    return [alert for alert in alerts if alerts[-1].started - alert.started <= TOGETHER]


def _together(incidents: Incidents, recent: Sequence[Alert], many: bool) -> list[Alert]:
    """Those that seem to have one cause. A key that is alone in its fault, or outside the group, has its own."""
    kinds = Counter(kind for _, kind in {(a.key, (a.feature, level)) for a in recent for level in ("minor", a.level)})
    alike = {alert.key: alert for alert in recent if kinds[alert.feature, alert.level] > 1}
    groups = Counter(label for alert in alike.values() for label in incidents.own_labels(alert).items())
    (name, value), size = max(groups.items(), key=lambda group: group[1], default=(("", ""), 0))
    if size >= MANY_OF_A_GROUP > len(alike) - size:
        return [alert for alert in recent if alert.key in alike and alert.labels.get(name) == value]
    return [alert for alert in recent if alert.key in alike] if many and len(alike) >= MANY else []


def _fold(incidents: Incidents, together: Sequence[Alert], now: int) -> Alert:
    """Add to the fleet incident that some of them are part of, if its labels fit them all, or else open one."""
    first, new = together[0], [alert for alert in together if not alert.part_of]
    labels = {n: v for n, v in incidents.own_labels(first).items() if all(a.labels.get(n) == v for a in together)}
    for fleet in (incidents.open[id] for id in dict.fromkeys(alert.part_of for alert in together) if id):
        if _fits(incidents, fleet, labels):
            return _grow(incidents, fleet, new, now)
    taken = {fleet.labels[NUMBER] for fleet in incidents.of_key(None, TYPE)}
    number = next(str(n) for n in count(1) if str(n) not in taken)
    cause = Cause(None, max(now, *(alert.started for alert in new)))  # the watermark trails them
    fleet = incidents.fire(TYPE, cause, *_describe(new, labels), labels=labels | {NUMBER: number})
    incidents.fold(new, fleet)
    return fleet


def _grow(incidents: Incidents, fleet: Alert, new: Sequence[Alert], now: int) -> Alert:
    incidents.fold(new, fleet)
    incidents.waves[fleet.details["type"]].ending.pop(fleet.incident, None)
    summary, details = _describe(_members(incidents, fleet), _shared(incidents, fleet))
    return incidents.update(fleet, now, summary=summary, details=details)


def _shared(incidents: Incidents, fleet: Alert) -> dict[str, str]:
    """The labels that all its keys have."""
    return {name: value for name, value in incidents.own_labels(fleet).items() if name != NUMBER}


def _fits(incidents: Incidents, fleet: Alert, labels: dict[str, str]) -> bool:
    return _shared(incidents, fleet).items() <= labels.items()


def _describe(members: Sequence[Alert], labels: dict[str, str]) -> tuple[str, dict[str, Any]]:
    keys = list(dict.fromkeys(alert.key for alert in members))
    features = dict(Counter(alert.feature for alert in members if alert.feature).most_common())
    whose = "".join(f" with {name} {value}" for name, value in list(labels.items())[:1])
    what = "fell silent together" if members[0].type == "silence" else "broke together"
    if features:
        named = [f"{feature} on {number:,}" for feature, number in list(features.items())[:NAMED]]
        what += f": {', '.join(named)}" + (f", and {len(features) - NAMED} more" if len(features) > NAMED else "")
    details = {"type": members[0].type, "keys": len(keys), "first_keys": keys[:NAMED], "keys_by_feature": features}
    return f"{len(keys):,} keys{whose} {what}. For one, {members[0].summary}", details


def _members(incidents: Incidents, fleet: Alert) -> list[Alert]:
    """In an order that a restart does not change."""
    members = map(incidents.open.__getitem__, incidents.members[fleet.incident])
    return sorted(members, key=lambda alert: (alert.started, alert.key, alert.incident))


def _are_few(incidents: Incidents, fleet: Alert) -> bool:
    keys = set()
    for incident in reversed(incidents.members[fleet.incident]):
        keys.add(incidents.open[incident].key)
        if len(keys) >= MANY or 2 * len(keys) > fleet.details["keys"]:
            return False
    return True


def _end(incidents: Incidents, fleet: Alert, time: int, resolution: Resolution) -> Iterator[Alert]:
    """What is still broken speaks for itself from now on."""
    incidents.waves[fleet.details["type"]].ending.pop(fleet.incident, None)
    for alert in _members(incidents, fleet):
        yield incidents.update(alert, time, notify=True, part_of=None)
    yield incidents.resolve(fleet, Cause(None, time), resolution)
