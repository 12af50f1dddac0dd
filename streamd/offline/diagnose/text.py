"""A diagnosis, for people."""

import textwrap
from collections.abc import Iterator

import numpy as np

from streamd.offline.diagnose.diagnosis import Diagnosis, Study

_HEIGHT, _STEP = 10, 8  # a chart's lines, and the columns between two of its points

_VERDICTS = {
    "bias": "The trouble is bias: the model misses even the rows that it was trained on, so more rows will not help.",
    "variance": "The trouble is variance: the model fits its training rows far better than new ones. More rows, fewer "
    "features or a higher `l2` will help.",
    "drift": "The trouble is drift: the model does well on new rows from the time of its training, and worse on later "
    "ones. A pipeline keeps learning, so it should beat these figures; `streamd replay` will tell.",
    "none": "There is little trouble of either kind: the features explain nearly all of the target.",
}
_REMEDY = " Try other features, or `model: auto`; if nothing lowers the error, it is noise in the target."
_CLEARLY_LESS = 0.98  # of the configured error, for the chosen fit's curves to be drawn too


def describe(diagnosis: Diagnosis, pipeline: str) -> Iterator[str]:
    rows, own, best = diagnosis.rows, diagnosis.configured, diagnosis.best
    yield (
        f"{pipeline}: {rows['training']:,} rows to train on, then {rows['validation']:,} for validation and "
        f"{rows['test']:,} to test on. Errors are {diagnosis.measure}."
    )
    yield f"\n{'degree':>8} {'best l2':>10} {'training':>12} {'validation':>12}"
    for score in diagnosis.degrees:
        chosen = "  <- chosen" if score.degree == best.degree else ""
        yield f"{score.degree:>8} {score.l2:>10g} {score.training:>12.5g} {score.validation:>12.5g}{chosen}"

    helps = best.validation < _CLEARLY_LESS * own.validation
    for title, study in [("As configured", own), ("As chosen", best)][: 1 + helps]:
        yield f"\n{title}, degree {study.degree}, l2 {study.l2:g}: learning curves (t training, v validation, * both)"
        yield from _chart(study)
        remedy = " The settings below help." if helps and study is own else _REMEDY if study.trouble == "bias" else ""
        yield textwrap.fill(_VERDICTS[study.trouble] + remedy, 100)

    yield "\nTest error"
    for title, study in ("as configured", own), ("as chosen", best):
        accuracy = "" if study.accuracy is None else f"  (accuracy {study.accuracy:.1%})"
        yield f"  {title:<16} {study.test:>12.5g}{accuracy}"
    yield f"  {'with no features':<16} {diagnosis.naive_test:>12.5g}"
    if diagnosis.notes:
        yield "\nNotes"
        yield from (f"  {note}" for note in diagnosis.notes)

    if diagnosis.replaces:
        yield (
            f"\nThese are fits of a line, and the pipeline's model is `{diagnosis.replaces}`, which may do better. The "
            "settings below replace it, so compare the two with `streamd replay`."
        )
    instead = "".join(f", without `{name}`" for name in diagnosis.remove)
    yield f"\nSettings to paste into pipeline {pipeline}{instead}:\n"
    for name, value in diagnosis.settings.items():
        yield f"    {name}: {np.format_float_positional(value) if isinstance(value, float) else value}"


def _chart(study: Study) -> Iterator[str]:
    """Rows run across, on a log scale. An error far above the last ones is drawn as ^ at the top."""
    errors = np.array([[point[part] for point in study.curves] for part in ("training", "validation")])
    top = min(errors.max(), 3 * errors[:, -1].max()) or 1.0
    width = _STEP * (errors.shape[1] - 1) + 1
    grid = np.full((_HEIGHT + 1, width), " ")
    for mark, curve in zip("tv", errors, strict=True):
        line = np.interp(np.arange(width) / _STEP, np.arange(len(curve)), curve)
        for column, level in enumerate((line / top * _HEIGHT).round().clip(max=_HEIGHT + 1).astype(int)):
            place = _HEIGHT - min(level, _HEIGHT), column
            if column % _STEP == 0:
                grid[place] = "^" if level > _HEIGHT else mark if grid[place] == " " else "*"
            elif level <= _HEIGHT:
                grid[place] = "."
    for down, cells in enumerate(grid):
        label = f"{top * (1 - down / _HEIGHT):.4g}" if down % 5 == 0 else ""
        yield f"{label:>10} | {''.join(cells)}".rstrip()
    yield f"{'':>10} +{'-' * (width + 2)}"
    yield f"{'rows':>10}   " + "".join(f"{point['rows']:<{_STEP},}" for point in study.curves).rstrip()
