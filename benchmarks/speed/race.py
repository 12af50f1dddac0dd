"""Events per CPU second of several entrants, in interleaved rounds."""

import signal
from contextlib import ExitStack
from statistics import median

from benchmarks.speed.bench import Bench, cpu_seconds
from benchmarks.speed.table import Row, Target, rate


class _Lane:
    """One entrant at work. Starting, compiling and warming up are over before its first round."""

    def __init__(self, entrant, bench):
        self.entrant, self._bench, self._stream = entrant, bench, entrant.stream
        self._position = self._events = self._bad = self.spikes = 0
        self._write(self._stream.warm_up())
        entrant.start(bench)

    def finish(self):
        self.entrant.wait_for(self._events, self._bad)

    def round(self):
        """The process is suspended while its backlog is written, so that the producer does not set its pace."""
        process, records = self.entrant.process, self.entrant.events // self._stream.events_per_record
        block = self._stream.steady(self._position, records)
        self._position += records
        process.send_signal(signal.SIGSTOP)
        try:
            self._write(block)
            started = cpu_seconds(process)
        finally:
            process.send_signal(signal.SIGCONT)
        self.finish()
        return self.entrant.events / (cpu_seconds(process) - started)

    def _write(self, block):
        self._bench.write(block.values, block.keys)
        self._events += len(block.values) * self._stream.events_per_record - int(block.bad.sum())
        self._bad += int(block.bad.sum())
        self.spikes += int(block.spikes.sum())


class Race:
    """Runs the entrants, which are named by keyword, and then compares any of them."""

    def __init__(self, kafka, rounds, **entrants):
        self._entrants, self._rates = entrants, {name: [] for name in entrants}
        with ExitStack() as stack:
            lanes = {
                name: _Lane(entrant, stack.enter_context(Bench(None if entrant.embedded else kafka, entrant.stream)))
                for name, entrant in entrants.items()
            }
            for lane in lanes.values():
                lane.finish()
            for _ in range(rounds):
                for name, lane in lanes.items():
                    self._rates[name].append(lane.round())
            for lane in lanes.values():
                lane.entrant.check(lane.spikes)

    def row(self, work, subject, rivals, target=None):
        """Round by round, the subject's rate over that of the fastest rival."""
        fastest = max((self._rates[rival] for rival in rivals), key=median)
        ratios = [ours / theirs for ours, theirs in zip(self._rates[subject], fastest, strict=True)]
        others = "; ".join(f"{self._entrants[rival].name} {rate(median(self._rates[rival]))}" for rival in rivals)
        detail = f"**{rate(median(self._rates[subject]))}**; {others}"
        return Row(work, ratios, "{:.2f}×", target and Target(target), detail)

    def millions(self, work, subject, target):
        return Row(work, [each / 1e6 for each in self._rates[subject]], "{:.1f}M/s", Target(target))
