"""An event's categories, words and calendar, as hashes. Stored models depend on them, so they must never change."""

import numpy as np
import pyarrow.compute as pc

from streamd.compiled import Flags, Int32s, Ints, compiled
from streamd.engine.features.frame import Frame
from streamd.events.batch import NO_TIME, Events
from streamd.events.texts import Bytes, hash_bytes, hashes, mix, present, utf8
from streamd.learn.supervised.features import Tokens, token
from streamd.pipelines.supervised.settings import SupervisedSettings
from streamd.settings import MILLISECONDS

MAX_WORDS = 256
"""How many words are read of each text."""

_PERIODS = {"hour": (MILLISECONDS["h"], 24), "weekday": (MILLISECONDS["d"], 7)}
_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}]+"
_SPACE = ord(" ")


class Tokeniser:
    def __init__(self, settings: SupervisedSettings) -> None:
        self._categories = {path: token(f"category {path}") for path in settings.categories}
        self._calendar = {part: token(f"calendar {part}") for part in settings.calendar}
        self._text = {path: token(f"text {path}") for path in settings.text}
        self.categories = [*self._categories, *(f"calendar({part})" for part in self._calendar)]
        words = {f"{path} word {place}": path for path in self._text for place in range(MAX_WORDS)}
        self.inputs = {name: name for name in self.categories} | words
        """The label of each column of tokens, and the input that it comes from."""

    def tokens(self, frame: Frame, by_key: bool) -> Tokens:
        """With `by_key`, the same word gives each key a different token."""
        events, tokens = frame.events, np.zeros((len(frame), len(self.inputs)), np.int64)
        if not self.inputs:
            return tokens
        keys = (
            hashes(events.key).view(np.int64) if by_key and events.key is not None else np.zeros(len(events), np.int64)
        )
        column = 0
        for path, salt in self._categories.items():
            texts = events.texts[path]
            _put(tokens, column, hashes(texts).view(np.int64), present(texts), keys, salt)
            column += 1
        for part, salt in self._calendar.items():
            length, count = _PERIODS[part]
            _put(tokens, column, frame.local_time // length % count, events.time != NO_TIME, keys, salt)
            column += 1
        for path, salt in self._text.items():
            spaced = pc.replace_substring_regex(pc.utf8_lower(events.texts[path]), _BETWEEN_WORDS, " ")
            _put_words(tokens, column, *utf8(spaced), keys, salt)
            column += MAX_WORDS
        return tokens


def joint_ids(events: Events, paths: tuple[str, ...]) -> Ints:
    """One hash of each event's ids, or 0 if it lacks one."""
    ids, whole = np.zeros((len(events), 1), np.int64), np.ones(len(events), np.bool_)
    for path in paths:
        whole &= present(events.texts[path])
        _put(ids, 0, hashes(events.texts[path]).view(np.int64), whole, ids[:, 0].copy(), 0)
    return ids[:, 0] * whole


@compiled
def _token(value: int, key: int, salt: int) -> np.int64:
    return np.int64(mix(np.uint64(value) ^ mix(np.uint64(key ^ salt)))) | 1


@compiled
def _put(tokens: Tokens, column: int, values: Ints, given: Flags, keys: Ints, salt: int) -> None:
    for i in range(len(tokens)):
        if given[i]:
            tokens[i, column] = _token(values[i], keys[i], salt)


@compiled
def _put_words(tokens: Tokens, column: int, bounds: Int32s, data: Bytes, keys: Ints, salt: int) -> None:
    """Hash the words between spaces into the columns from `column` on."""
    for i in range(len(tokens)):
        start, words = int(bounds[i]), 0
        for at in range(bounds[i], bounds[i + 1] + 1):
            if at == bounds[i + 1] or data[at] == _SPACE:
                if at > start and words < MAX_WORDS:
                    tokens[i, column + words] = _token(np.int64(hash_bytes(data, start, at)), keys[i], salt)  # type: ignore[arg-type]
                    words += 1
                start = at + 1
