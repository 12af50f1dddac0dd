"""The labelled rows of a file, as a pipeline reads them."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from streamd.compiled import Floats
from streamd.engine.model import EVENTS
from streamd.engine.task import Task
from streamd.errors import StreamdError
from streamd.learn.supervised.features import Tokens
from streamd.offline.findings.rejects import RejectTally
from streamd.offline.replay.from_files import open_input
from streamd.pipelines.supervised.model import Supervised
from streamd.pipelines.supervised.settings import SupervisedSettings

MIN_ROWS = 20
MAX_ROWS = 30_000
MAX_CELLS = 20_000_000
"""A file with more rows or cells is thinned evenly."""


@dataclass
class Table:
    numbers: Floats
    tokens: Tokens
    targets: Floats
    """Numbers, or for a classification the index of each row's class."""
    classes: int
    """0 for a regression."""
    centres_products: bool
    """Whether the model standardises features before it multiplies them."""
    notes: list[str]


def read_table(settings: SupervisedSettings, path: str, show: Callable[[float | None, int], None]) -> Table:
    if not (target := settings.target or settings.late_target):
        raise StreamdError("diagnose needs each row's label in the file; add `target: FIELD` to the pipeline")
    notes = ["one model is fitted to all keys together"] if settings.key else []
    settings = settings.model_copy(update={"target": target, "late_labels": None, "key": (), "keep": ()})
    task = Task("diagnose", settings)
    model = task.model
    assert isinstance(model, Supervised)
    limit, step, labelled, rows = min(MAX_ROWS, MAX_CELLS // max(settings.terms, 1)), 1, 0, 0
    places, numbers, tokens, targets = (
        np.empty(0, np.int64),
        np.empty((0, len(model.learner.space.features))),
        np.empty((0, len(model.tokeniser.inputs)), np.int64),
        np.empty(0),
    )
    with ExitStack() as stack:
        file, decoder = open_input(stack, settings, EVENTS, path)
        rejects = RejectTally(file.unit)
        for chunk in file.chunks():
            batch = chunk.batch(decoder)
            rejects.add(batch.rejects)
            if not (frames := list(task.frames(batch.events))):
                continue
            (frame,) = frames  # with no keys, a batch is never cut
            found, refused = model.read_targets(frame, target)
            if refused is not None:
                raise StreamdError(f"{file.name}, {file.unit} {frame.events.offset[refused][0]}: {model.refusal}")
            known = np.flatnonzero(~np.isnan(found))
            new, labelled, rows = labelled + np.arange(len(known)), labelled + len(known), rows + len(found)
            while labelled > limit * step:
                step *= 2
            old, known = places % step == 0, known[new % step == 0]
            more = model.labelled(frame, found).take(known)
            tokens = np.vstack([tokens[old], more.tokens])
            numbers, targets = np.vstack([numbers[old], more.numbers]), np.append(targets[old], more.targets)
            places = np.append(places[old], new[new % step == 0])
            show(file.share_read, rows)

    faults = [f"rejected {group}" for group in rejects.groups()[:5]]
    if labelled < MIN_ROWS:
        raise StreamdError(
            "\n".join([f"diagnose needs {MIN_ROWS} rows that have {target}; {file.name} has {labelled}", *faults])
        )
    if np.ptp(targets) == 0:
        raise StreamdError(f"{target} is the same in every row, so there is nothing to predict")
    if rows > labelled:
        notes.append(f"{rows - labelled:,} rows have no {target}, and were left out")
    if step > 1:
        notes.append(f"one row in {step} of the file's {labelled:,} was used")
    classes = int(targets.max()) + 1 if settings.kind == "classification" else 0
    return Table(numbers, tokens, targets, classes, model.learner.centres_products, notes + faults)
