"""The default predictor of ratings: biases and factors, on any scale, with nothing to tune."""

import math

import numpy as np

from streamd.learn.compiled import Floats, Ints, compiled, inlined
from streamd.learn.recommender.ratings import ITEM_MEAN, RATED, RatingModel, Ratings, tally
from streamd.learn.recommender.rows import Singles, Table, scatter
from streamd.learn.recommender.scale import COUNT, MEAN, VARIANCE, clip, graded, observe, tame

# Columns. A doubt is the variance of the number before it. An item has no mood or gain. The factors follow.
_MOOD, _BIAS, _BIAS_DOUBT, _GAIN, _GAIN_DOUBT = range(1, 6)
ITEM_COLUMNS, USER_COLUMNS = 4, 6

# Variances, where that of all ratings is 1.
_NOISE = 0.55
_BIAS_PRIOR = 0.2
_GAIN_PRIOR = 0.1
_MOOD_DOUBT = 0.04
_DRIFT = 1e-4

_MOOD_KEPT = 0.95
_START_SPREAD = 0.04
_L2 = 0.02


class BiasedFactors(RatingModel):
    """Predicts μ + σz, where μ and σ are those of all ratings, and

        z = b_u + m_u + (1 + g_u)·b_i + p_u·q_i + w₁·(b_u + m_u)·b_i + w₂/(1 + n_i/3)

    b_i is the item's bias and n_i its number of ratings. b_u is the user's bias, m_u their mood, which fades with each
    rating, and g_u how far they agree with others. These take the steps of a Kalman filter, so an error moves the
    least certain the most. The factors p and q take one gradient step. A user with no ratings gets the item's mean.
    """

    saved = (*RatingModel.saved, "weights")

    def __init__(self, users: int, items: int, factors: int = 10, scale: tuple[float, float] | None = None) -> None:
        super().__init__(Table(users, USER_COLUMNS + factors), Table(items, ITEM_COLUMNS + factors), factors, scale)
        self.weights: Floats = np.zeros(2)
        self._arrays = (self.users.values, self.items.values, self.weights, self.scale.moments, self.scale.bounds)

    def _learn(self, ratings: Ratings) -> Floats:
        return _learn(*self._arrays, self.seed, ratings)

    def _predict(self, users: Ints, items: Ints, features: Floats) -> Floats:
        return _predict(*self._arrays, users, items)


@inlined
def _standard_score(users: Singles, items: Singles, weights: Floats, u: int, i: int) -> float:
    bias, gain = (users[u, _BIAS] + users[u, _MOOD], users[u, _GAIN]) if u >= 0 else (np.float32(0), np.float32(0))
    quality, count = (items[i, _BIAS], items[i, RATED]) if i >= 0 else (np.float32(0), np.float32(0))
    z: float = bias + (1.0 + gain + weights[0] * bias) * quality + weights[1] / (1 + count / 3)
    if u >= 0 and i >= 0:
        for k in range(users.shape[1] - USER_COLUMNS):
            z += users[u, USER_COLUMNS + k] * items[i, ITEM_COLUMNS + k]
    return z


@inlined
def _rating(moments: Floats, bounds: Floats, z: float) -> float:
    return clip(moments, bounds, moments[MEAN] + math.sqrt(moments[VARIANCE]) * z) if moments[COUNT] else math.nan


@inlined
def _prediction(users: Singles, items: Singles, moments: Floats, bounds: Floats, u: int, i: int, z: float) -> float:
    if (u < 0 or not users[u, RATED]) and i >= 0 and items[i, RATED]:
        return clip(moments, bounds, items[i, ITEM_MEAN])
    return _rating(moments, bounds, z)


@compiled
def _predict(
    users: Singles, items: Singles, weights: Floats, moments: Floats, bounds: Floats, user: Ints, item: Ints
) -> Floats:
    predictions = np.empty(len(user))
    for n in range(len(user)):
        z = _standard_score(users, items, weights, user[n], item[n])
        predictions[n] = _prediction(users, items, moments, bounds, user[n], item[n], z)
    return predictions


@compiled
def _learn(
    users: Singles, items: Singles, weights: Floats, moments: Floats, bounds: Floats, seed: Ints, ratings: Ratings
) -> Floats:
    said = np.empty((len(ratings.users), 3))
    for n in range(len(said)):
        u, i, rating, replaced = ratings.users[n], ratings.items[n], ratings.values[n], ratings.replaced[n]
        for column in range(users.shape[1] * ratings.new_user[n]):
            users[u, column] = 0
        for column in range(items.shape[1] * ratings.new_item[n]):
            items[i, column] = 0
        z = _standard_score(users, items, weights, u, i)
        said[n, 0], said[n, 1] = _prediction(users, items, moments, bounds, u, i, z), _rating(moments, bounds, 0.0)
        said[n, 2] = graded(moments, bounds, rating)
        if math.isnan(rating) or abs(rating - replaced) <= abs(rating) / 256:
            continue

        observe(moments, bounds, rating, replaced)
        if not users[u, RATED]:
            users[u, _BIAS_DOUBT], users[u, _GAIN_DOUBT] = _BIAS_PRIOR, _GAIN_PRIOR
            scatter(users, u, USER_COLUMNS, _START_SPREAD, seed)
        if not items[i, RATED]:
            items[i, _BIAS_DOUBT] = _BIAS_PRIOR
            scatter(items, i, ITEM_COLUMNS, _START_SPREAD, seed)
        deviation = math.sqrt(moments[VARIANCE]) or 1.0

        if math.isnan(replaced):
            error = min(max((tame(moments, bounds, rating) - moments[MEAN]) / deviation - z, -4.0), 4.0)
            quality, slope = items[i, _BIAS], 1.0 + users[u, _GAIN]
            of_user, of_item = users[u, _BIAS_DOUBT], items[i, _BIAS_DOUBT] * slope
            of_gain = users[u, _GAIN_DOUBT] * quality
            variance = _NOISE + _MOOD_DOUBT + of_user + of_item * slope + of_gain * quality
            step = error / variance
            weights[0] += 0.001 * step * (users[u, _BIAS] + users[u, _MOOD]) * quality
            weights[1] += 0.001 * step / (1 + items[i, RATED] / 3)
            users[u, _MOOD] = _MOOD_KEPT * (users[u, _MOOD] + _MOOD_DOUBT * step)
            users[u, _BIAS] += of_user * step
            users[u, _GAIN] += of_gain * step
            items[i, _BIAS] += of_item * step
            users[u, _BIAS_DOUBT] += _DRIFT - of_user**2 / variance
            users[u, _GAIN_DOUBT] -= of_gain**2 / variance
            items[i, _BIAS_DOUBT] += _DRIFT - of_item**2 / variance
        else:  # no new evidence: take back the old rating's share of each mean, and give the new one's
            error = min(max((tame(moments, bounds, rating) - tame(moments, bounds, replaced)) / deviation, -4.0), 4.0)
            users[u, _BIAS] += error / (users[u, RATED] + 2 * _NOISE / _BIAS_PRIOR)
            share = 1 / (items[i, RATED] + _NOISE / _BIAS_PRIOR)
            items[i, _BIAS] += error * max(0.0, share - 1 / moments[COUNT])  # μ has already moved
        tally(users, items, moments, bounds, u, i, rating, replaced)

        user_rate, item_rate = max(0.01, 20 / (users[u, RATED] + 70)), max(0.01, 20 / (items[i, RATED] + 70))
        for k in range(users.shape[1] - USER_COLUMNS):
            p, q = users[u, USER_COLUMNS + k], items[i, ITEM_COLUMNS + k]
            users[u, USER_COLUMNS + k] = min(max(p + user_rate * (error * q - _L2 * p), -1.0), 1.0)
            items[i, ITEM_COLUMNS + k] = min(max(q + item_rate * (error * p - _L2 * q), -1.0), 1.0)
    return said
