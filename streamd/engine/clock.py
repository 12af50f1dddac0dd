"""Event time: one watermark per task, which neither a wrong timestamp nor a fast partition can drag forward.

A *timeline* follows a sequence of times. It takes an ordinary step once two events agree, and a longer one, a leap,
only when later events bear it out. Each partition has a timeline, which holds the others back while it is active.
The task has one too, so that a partition that holds nothing but a wrong clock is outvoted by the rest.
"""

from collections.abc import Collection

import numpy as np

from streamd.events.batch import NO_TIME, Events
from streamd.learn.compiled import Flags, Ints, compiled
from streamd.learn.state import Stateful

PATIENCE = 90_000
"""Milliseconds for which events must go on after a leap: longer than a host's burst, or the wait for the next host."""
QUIET = 10 * PATIENCE
"""For how long nothing must be heard before a leap is believed on no further evidence."""
WITNESSES = 16
"""How many events must follow a leap, unless they go on for as long as it was."""
OBJECTION = 3
"""How many witnesses an event that did not leap cancels."""

# The places in a timeline.
_TIME, _PREVIOUS, _USUAL_STEP = range(3)
_SINCE = 3  # where its last leap landed
_BEHIND = 4  # how many events in a row were too late to matter
_VOTES, _LEAST, _MOST, _RISES, _LONGEST_RISE = range(5, 10)  # of the events that bear out a pending leap
_PLACES = 10
_TASK = 0  # the task's timeline; those of the partitions follow


class Clock(Stateful):
    """The watermark is the least time of the active partitions, less `grace`. It never goes back."""

    saved = ("timelines", "watermark", "idle")

    def __init__(self, grace: int) -> None:
        self._grace = grace
        self._slack = min(max(grace, 1000), PATIENCE) if grace else PATIENCE
        """A step up to this long is always ordinary: were it wrong, `grace` would cover it."""
        self.timelines: Ints = np.zeros((1, _PLACES), np.int64)
        self.watermark = NO_TIME
        self.idle = 0
        """Milliseconds ticked since the last event."""

    def observe(self, events: Events, active: Collection[int]) -> Ints:
        """The watermark after each event. `active` names the partitions that may still send older events."""
        size = max(int(events.partition.max()) + 1, max(active, default=0) + 1, len(self.timelines) - 1)
        if size >= len(self.timelines):
            self.timelines = np.pad(self.timelines, ((0, size + 1 - len(self.timelines)), (0, 0)))
        waited_for = np.zeros(size, np.bool_)
        if size > 1:
            waited_for[list(active)] = True
        limits = self.watermark, self._grace, self._slack
        watermarks = _observe(self.timelines, waited_for, events.partition, events.time, *limits)
        self.watermark, self.idle = int(watermarks[-1]), 0
        return watermarks

    def tick(self, elapsed: int) -> None:
        """Time has passed, and no partition holds an unread event."""
        self.idle += elapsed
        task, *partitions = self.timelines
        for line in self.timelines:
            self._settle(line)
        known = [line for line in partitions if line[_TIME] != NO_TIME]
        if not known:
            return
        if task[_TIME] == NO_TIME:
            task[:] = min(known, key=lambda line: line[_SINCE])
        for line in known:
            # One that set out with the others has merely gone on for longer. Any other may have a wrong clock.
            together = line[_SINCE] - task[_SINCE] <= _ordinary(line, self._slack)
            if together or self.idle >= min(line[_TIME] - task[_TIME], max(QUIET, 2 * task[_USUAL_STEP])):
                task[_TIME] = max(task[_TIME], line[_TIME])
        self.watermark = max(self.watermark, int(task[_TIME]) + self.idle - self._grace)

    def _settle(self, line: Ints) -> None:
        """No more witnesses are coming: believe an ordinary last step, and let the quiet bear out a leap."""
        now = max(line[_TIME], self.watermark + self._grace)
        lasted = line[_MOST] - line[_LEAST] + self.idle
        if line[_TIME] == self.watermark == NO_TIME:
            borne_out = lasted >= self._grace
        else:
            borne_out = line[_VOTES] >= WITNESSES and lasted >= max(QUIET, 2 * line[_USUAL_STEP])
        if line[_VOTES] and (borne_out or line[_LEAST] - now <= self._slack):
            _land(line, line[_MOST], self._slack)
        if line[_TIME] != NO_TIME and line[_PREVIOUS] - now <= _ordinary(line, self._slack):
            line[_TIME] = max(line[_TIME], line[_PREVIOUS])


@compiled
def _ordinary(line: Ints, slack: int) -> int:
    """The longest step that is no leap."""
    return int(max(slack, 4 * line[_USUAL_STEP]))


@compiled
def _land(line: Ints, latest: int, slack: int) -> None:
    """Take the pending leap: to `latest` if its witnesses advanced steadily, and if not, only to the least of them."""
    span, before = line[_MOST] - line[_LEAST], line[_TIME]
    steady = 2 * line[_LONGEST_RISE] <= span and line[_RISES] > 1
    if steady:
        line[_USUAL_STEP] = span // line[_RISES]
    if line[_LEAST] - before > _ordinary(line, slack):
        line[_SINCE] = line[_LEAST]
    line[_TIME] = max(before, latest if steady or span <= slack else line[_LEAST])
    line[_VOTES] = 0


@compiled
def _witness(line: Ints, time: int, now: int, grace: int, slack: int) -> None:
    """Count an event that has leapt from `now`."""
    if not line[_VOTES]:
        line[_LEAST] = line[_MOST] = time
        line[_RISES] = line[_LONGEST_RISE] = 0
    line[_VOTES] += 1
    line[_RISES] += time > line[_MOST]
    line[_LONGEST_RISE] = max(line[_LONGEST_RISE], time - line[_MOST], line[_LEAST] - time)
    line[_LEAST], line[_MOST] = min(line[_LEAST], time), max(line[_MOST], time)
    lasted = time - line[_LEAST]
    patience = grace if now == NO_TIME else max(PATIENCE, 2 * line[_USUAL_STEP])
    outlasted = now != NO_TIME and line[_LEAST] - now <= min(lasted, max(PATIENCE, WITNESSES * line[_USUAL_STEP]))
    if outlasted or (line[_VOTES] >= WITNESSES and lasted >= patience):
        _land(line, time, slack)


@compiled
def _observe(
    lines: Ints, waited_for: Flags, partition: Ints, times: Ints, watermark: int, grace: int, slack: int
) -> Ints:
    watermarks = np.empty(len(times), np.int64)
    for i in range(len(times)):
        time, own, now = times[i], partition[i] + 1, NO_TIME if watermark == NO_TIME else watermark + grace
        too_late = time == NO_TIME or (watermark != NO_TIME and time < watermark - PATIENCE)
        lines[own, _BEHIND] = lines[own, _BEHIND] + 1 if too_late else 0
        for line in (own, _TASK):
            if line == _TASK:
                for other in range(1, len(lines)):
                    if waited_for[other - 1] and other != own and lines[other, _BEHIND] < WITNESSES:
                        time = min(time, lines[other, _TIME])
            if too_late or time == NO_TIME:
                break
            before = lines[line, _TIME]
            if time - max(now, before) > max(slack, 4 * lines[line, _USUAL_STEP]):
                _witness(lines[line], time, max(now, before), grace, slack)
            else:
                lines[line, _VOTES] = max(lines[line, _VOTES] - OBJECTION, 0)
                agreed = min(time, lines[line, _PREVIOUS])
                if agreed > before == NO_TIME:
                    lines[line, _SINCE] = agreed
                elif agreed > before:
                    lines[line, _USUAL_STEP] += (agreed - before - lines[line, _USUAL_STEP]) // 8
                lines[line, _TIME] = max(before, agreed)
            lines[line, _PREVIOUS] = time
        if lines[_TASK, _TIME] != NO_TIME:
            watermark = max(watermark, lines[_TASK, _TIME] - grace)
        watermarks[i] = watermark
    return watermarks
