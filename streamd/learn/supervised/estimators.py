"""Regressors and classifiers: scikit-learn's verbs over a learner, and classes that may appear at any time."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streamd.learn.compiled import Array, Floats
from streamd.learn.supervised.arguments import checked_amount, checked_count, table_with_gaps
from streamd.learn.supervised.features import as_tokens
from streamd.learn.supervised.learner import Capacity, Examples, Learner
from streamd.learn.supervised.schedules import Schedule

MAX_CLASSES = 100

Words = Sequence[Iterable[str]] | None
"""For each event, its categories and words, such as `["city=Lyon", "garden"]`."""


class Estimator(Learner):
    def _examples(self, X: ArrayLike, y: ArrayLike | None, tokens: Words, classes: int = 1) -> Examples:
        numbers = table_with_gaps(X, self.capacity.features if self._tables else None)
        count, features = numbers.shape
        if y is not None and np.shape(y) != (count,):
            raise ValueError(f"y must have one value for each of the {count} rows of X, but its shape is {np.shape(y)}")
        if tokens is not None and len(tokens) != count:
            raise ValueError(f"tokens must have one list for each of the {count} rows of X, but it has {len(tokens)}")
        targets = np.full(count, np.nan) if y is None else np.array(y, np.float64)
        if np.isinf(targets).any():
            raise ValueError("y must be finite, or NaN where a value is missing")
        if y is None and not (self._tables and self.learned[0]):
            raise ValueError("the model has learned nothing yet; call partial_fit first")
        if not self._tables:
            self.allocate(Capacity(features, 1, 0 if tokens is None else self.max_tokens, classes))
        if tokens is not None and not self.capacity.tokens:
            raise ValueError("the first call to partial_fit had no tokens, so the model takes none")
        hashed = np.empty((count, 0), np.int64) if tokens is None else as_tokens(tokens)
        return Examples(numbers, hashed, targets, np.zeros(count, np.int64), np.zeros(count, np.bool_))

    def refresh(self) -> None:
        """Bring up to date whatever the model recomputes only now and then."""


class Descent(Estimator):
    """A model that descends a gradient: once for each `batch_size` events, at `learning_rate` or one that it finds."""

    def __init__(
        self, learning_rate: Schedule | None = None, batch_size: int = 1, l2: float = 0.0, degree: int = 1
    ) -> None:
        super().__init__(degree, l2)
        self.learning_rate, self.batch_size = learning_rate, checked_count("batch_size", batch_size)
        if learning_rate is not None:
            if not isinstance(learning_rate, Schedule):
                raise TypeError("`learning_rate` must be a Schedule; a constant α is Schedule(c1=0, c2=1, floor=α)")
            c1, c2, floor = map(checked_amount, learning_rate._fields, learning_rate)
            if not (c2 and c1 + floor):
                raise ValueError("`c2` must be above 0, and so must `c1` or `floor`")


class Regressor(Estimator):
    def partial_fit(self, X: ArrayLike, y: ArrayLike, tokens: Words = None) -> Self:
        """Learn the rows of X, (n, features), in order. NaN is a missing value."""
        self.run(self._examples(X, np.asarray(y), tokens))
        self.refresh()
        return self

    def predict(self, X: ArrayLike, tokens: Words = None) -> Floats:
        """A number for each row."""
        return self.run(self._examples(X, None, tokens))


class Classifier(Estimator):
    """`run` takes classes numbered from 0, and gives a column for each that it knows by the end, and at least two."""

    labels: tuple[Any, ...] = ()
    """The labels given to `partial_fit`, in the order first seen."""

    @property
    def classes_(self) -> Array:
        """The labels, sorted, as the columns of `predict_proba` are."""
        return np.sort(np.array(self.labels))

    def partial_fit(self, X: ArrayLike, y: ArrayLike, tokens: Words = None) -> Self:
        """Learn the rows of X, (n, features), in order. NaN is a missing value, and y may hold new labels."""
        given = np.asarray(y, object)
        numbers = {label: at for at, label in enumerate(dict.fromkeys([*self.labels, *given.ravel().tolist()]))}
        if any(label is None or label != label for label in numbers):
            raise ValueError("y holds None or NaN, which is not a label")
        if len({isinstance(label, str) for label in numbers}) > 1:
            raise ValueError("the labels must be all strings or all numbers")
        if len(numbers) > MAX_CLASSES:
            raise ValueError(f"y holds {len(numbers):,} labels so far, and a classifier takes {MAX_CLASSES}")
        targets = np.reshape([numbers[label] for label in given.ravel().tolist()], given.shape)
        self.run(self._examples(X, targets, tokens, MAX_CLASSES))
        self.labels = tuple(numbers)
        self.refresh()
        return self

    def predict_proba(self, X: ArrayLike, tokens: Words = None) -> Floats:
        """(n, classes): the probability of each of `classes_`."""
        probabilities = self.run(self._examples(X, None, tokens))[:, np.argsort(np.array(self.labels))]
        return np.asarray(probabilities / probabilities.sum(1, keepdims=True))  # a lone class is certain

    def predict(self, X: ArrayLike, tokens: Words = None) -> Array:
        """The likeliest label for each row."""
        return np.asarray(self.classes_[self.predict_proba(X, tokens).argmax(1)])

    def run(self, examples: Examples) -> Floats:
        parts = []
        while (new := examples.targets >= self.classes).any():
            # The event that brings a class is predicted before the class exists, and learned after.
            at = int(new.argmax())
            head, first = examples.take(slice(at + 1)), examples.take(slice(at, at + 1))
            parts.append(self._run_known(head._replace(targets=np.append(head.targets[:at], np.nan))))
            while self.classes <= first.targets[0]:
                self._add_class()
                self.classes += 1
            super().run(first._replace(fresh=np.zeros(1, np.bool_)))
            examples = examples.take(slice(at + 1, None))
        last = self._run_known(examples)
        if not parts:
            return last
        return np.concatenate([np.pad(part, ((0, 0), (0, last.shape[1] - part.shape[1]))) for part in [*parts, last]])

    def _run_known(self, examples: Examples) -> Floats:
        probabilities = super().run(examples)
        if self.classes < 2:  # the second column stands for a class yet to be seen, which cannot be the answer
            probabilities[probabilities[:, 0] < 0.5] = 0.5
        return probabilities

    def _add_class(self) -> None:
        """Make ready for the class numbered `self.classes`."""
