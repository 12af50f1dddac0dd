"""What a replay comes to, in words, and why it may say less than it seems to."""

from collections.abc import Iterator
from typing import Any

_LOSSES = ("mae", "rmse", "log_loss", "squared_distance")
"""The measures of which less is better."""
_LEFT_OUT = {
    "late_events": "came too late for their windows; sort them by time, or raise `grace`",
    "dropped_events": "were dropped for lack of room; raise `memory`",
    "unwatched_events": "were of keys that there was no room for; raise `memory`",
    "rejected": "were rejected",
}
_MUCH = 0.25
"""The share of events, or of keys, without which a replay is no fair trial."""


def verdict(summary: dict[str, Any], paging: str) -> list[str]:
    """The headline, then what else must be said. `paging` tells how often it would have paged."""
    watches = summary["kind"] == "anomaly"
    findings = [paging] if watches else [_against_baseline(summary), *([paging] if summary["pages"] else [])]
    if doubts := list(_doubts(summary)):
        findings = [] if watches and not summary["pages"] else findings  # its quiet would be taken for good news
        return [f"This is no fair trial: {'; and '.join(doubts)}.", *findings]
    return findings


def _doubts(summary: dict[str, Any]) -> Iterator[str]:
    parameters, events = summary["parameters"], summary["events"] + summary["rejected"]
    for name, why in _LEFT_OUT.items():
        if (count := (summary["counts"] | summary).get(name, 0)) > _MUCH * events:
            yield f"{count:,} of {events:,} events {why}"
    if summary["kind"] != "anomaly":
        return
    warm = parameters["warm_keys"]
    needed = f"the {parameters['warm_up_events']} events that it takes to warm up"
    if not warm:
        yield f"no key sent {needed}, so nothing was judged"
    elif warm < (1 - _MUCH) * summary["keys"]:
        yield f"only {warm:,} of {summary['keys']:,} keys sent {needed}, and the rest were not judged"


def _against_baseline(summary: dict[str, Any]) -> str:
    for name, measure in summary["quality"].items():
        model, baseline = measure["model"], measure["baseline"]
        if model is not None and baseline is not None:
            better = model < baseline if name in _LOSSES else model > baseline
            standing = "better than" if better else "no better than" if model == baseline else "worse than"
            figures = f"its {name.replace('_', ' ')} is {_spell(model)}, against {_spell(baseline)}"
            return f"The model is {standing} a naive baseline: {figures}."
    return f"No model was fitted: {summary['events']:,} events were too few, or too much alike, to test one on."


def _spell(number: float) -> str:
    return f"{float(f'{number:.4g}'):,.15g}"
