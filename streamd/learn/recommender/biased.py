"""The default predictor of ratings: biases and factors, on any scale, with nothing to tune."""

import math

import numpy as np

from streamd.compiled import Array, Floats, Ints, compiled, inlined, uncounted
from streamd.learn.recommender.ratings import BASELINE, GRADED, PREDICTED, Parameters, RatingModel, Ratings, tally
from streamd.learn.recommender.rows import Record, scatter
from streamd.learn.recommender.scale import RATING_BITS, clip, graded, observe, tame
from streamd.state import Rows, Store

# Variances, where that of all ratings is 1.
_NOISE = 0.55
_BIAS_PRIOR = 0.2
_GAIN_PRIOR = 0.1
_MOOD_DOUBT = 0.04
_DRIFT = 1e-4

_MOOD_KEPT = 0.95
_START_SPREAD = 0.04
_L2 = 0.02
_WEIGHTS_RATE = 0.001
"""Of the weights that all users share: every rating moves them, so each moves them little."""
_NOVELTY_RATINGS = 3
"""An item is half as novel after this many ratings."""
_FACTOR_RATE, _FACTOR_START, _LEAST_FACTOR_RATE = 20, 70, 0.01
"""c1, c2 and the floor: quick for a newcomer, and never so slow that a change of taste is missed."""
_LARGEST_ERROR = 4.0
"""In σ, so that one odd rating moves nothing far."""


class BiasedFactors(RatingModel):
    """Predicts μ + σz, where μ and σ are those of all ratings, and

        z = b_u + m_u + (1 + g_u)·b_i + p_u·q_i + w₁·(b_u + m_u)·b_i + w₂/(1 + n_i/3)

    b_i is the item's bias and n_i its number of ratings. b_u is the user's bias, m_u their mood, which fades with each
    rating, and g_u how far they agree with others. These take the steps of a Kalman filter, so an error moves the
    least certain the most. The factors p and q take one gradient step. A user with no ratings gets the item's mean.
    """

    # A doubt is the variance of the number that it is named after.
    user_fields = (*RatingModel.user_fields, "mood", "bias", "bias_doubt", "gain", "gain_doubt")
    item_fields = (*RatingModel.item_fields, "bias", "bias_doubt")

    def __init__(
        self,
        users: Rows | int,
        items: Rows | int,
        factors: int = 10,
        scale: tuple[float, float] | None = None,
        *,
        store: Store | None = None,
    ) -> None:
        super().__init__(store := store or Store(), users, items, factors, scale)
        self.weights = store.table("weights", 1, both_biases=np.float64, novelty=np.float64)

    def _learn(self, ratings: Ratings, said: Floats) -> None:
        _learn(self.arrays, self.weights, ratings, said)

    def _predict(self, users: Ints, items: Ints, features: Floats) -> Floats:
        return _predict(self.arrays, self.weights, users, items)


@inlined
def _standard_score(model: Parameters, weights: Record, u: int, i: int) -> float:
    bias = gain = quality = count = np.float32(0)
    if u >= 0:
        bias, gain = model.users[u]["bias"] + model.users[u]["mood"], model.users[u]["gain"]
    if i >= 0:
        quality, count = model.items[i]["bias"], model.items[i]["rated"]
    novelty = weights["novelty"] / (1 + count / _NOVELTY_RATINGS)
    z: float = bias + (1.0 + gain + weights["both_biases"] * bias) * quality + novelty
    if u >= 0 and i >= 0:
        for k in range(model.user_factors.shape[1]):
            z += model.user_factors[u, k] * model.item_factors[i, k]
    return z


@inlined
def _rating(moments: Record, bounds: Floats, z: float) -> float:
    return clip(moments, bounds, moments["mean"] + math.sqrt(moments["variance"]) * z) if moments["count"] else math.nan


@inlined
def _prediction(model: Parameters, u: int, i: int, z: float) -> float:
    if (u < 0 or not model.users[u]["rated"]) and i >= 0 and model.items[i]["rated"]:
        return clip(model.moments[0], model.bounds, model.items[i]["mean"])
    return _rating(model.moments[0], model.bounds, z)


@compiled
def _predict(model: Parameters, weights: Array, users: Ints, items: Ints) -> Floats:
    predictions = np.empty(len(users))
    for n in range(len(users)):
        predictions[n] = _prediction(model, users[n], items[n], _standard_score(model, weights[0], users[n], items[n]))
    return predictions


@inlined
def _limited(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inlined
def _factor_rate(ratings: int) -> float:
    return max(_LEAST_FACTOR_RATE, _FACTOR_RATE / (ratings + _FACTOR_START))


@inlined
def _filter(user: Record, item: Record, weights: Record, error: float) -> None:
    """One step of the Kalman filter."""
    quality, slope = item["bias"], 1.0 + user["gain"]
    of_user, of_item, of_gain = user["bias_doubt"], item["bias_doubt"] * slope, user["gain_doubt"] * quality
    variance = _NOISE + _MOOD_DOUBT + of_user + of_item * slope + of_gain * quality
    step = error / variance
    weights["both_biases"] += _WEIGHTS_RATE * step * (user["bias"] + user["mood"]) * quality
    weights["novelty"] += _WEIGHTS_RATE * step / (1 + item["rated"] / _NOVELTY_RATINGS)
    user["mood"] = _MOOD_KEPT * (user["mood"] + _MOOD_DOUBT * step)
    user["bias"] += of_user * step
    user["gain"] += of_gain * step
    item["bias"] += of_item * step
    user["bias_doubt"] += _DRIFT - of_user**2 / variance
    user["gain_doubt"] -= of_gain**2 / variance
    item["bias_doubt"] += _DRIFT - of_item**2 / variance


@uncounted
def _learn(model: Parameters, weights: Array, ratings: Ratings, said: Floats) -> None:
    moments, bounds, user_factors, item_factors = model.moments[0], model.bounds, model.user_factors, model.item_factors
    for n in range(len(said)):
        u, i, rating, replaced = ratings.users[n], ratings.items[n], ratings.values[n], ratings.replaced[n]
        user, item, z = model.users[u], model.items[i], _standard_score(model, weights[0], u, i)
        said[n, PREDICTED], said[n, BASELINE] = _prediction(model, u, i, z), _rating(moments, bounds, 0.0)
        said[n, GRADED] = graded(moments, bounds, rating)
        if math.isnan(rating) or abs(rating - replaced) <= abs(rating) / (1 << RATING_BITS):
            continue

        observe(moments, bounds, rating, replaced)
        if not user["rated"]:
            user["bias_doubt"], user["gain_doubt"] = _BIAS_PRIOR, _GAIN_PRIOR
            scatter(user_factors, u, _START_SPREAD, model.seed)
        if not item["rated"]:
            item["bias_doubt"] = _BIAS_PRIOR
            scatter(item_factors, i, _START_SPREAD, model.seed)
        deviation = math.sqrt(moments["variance"]) or 1.0
        tamed = tame(moments, bounds, rating)

        if math.isnan(replaced):
            error = _limited((tamed - moments["mean"]) / deviation - z, _LARGEST_ERROR)
            _filter(user, item, weights[0], error)
        else:  # no new evidence: take back the old rating's share of each mean, and give the new one's
            error = _limited((tamed - tame(moments, bounds, replaced)) / deviation, _LARGEST_ERROR)
            user["bias"] += error / (user["rated"] + 2 * _NOISE / _BIAS_PRIOR)
            share = 1 / (item["rated"] + _NOISE / _BIAS_PRIOR)
            item["bias"] += error * max(0.0, share - 1 / moments["count"])  # μ has already moved
        tally(user, item, moments, bounds, rating, replaced)

        user_rate, item_rate = _factor_rate(user["rated"]), _factor_rate(item["rated"])
        for k in range(user_factors.shape[1]):
            p, q = user_factors[u, k], item_factors[i, k]
            user_factors[u, k] = _limited(p + user_rate * (error * q - _L2 * p), 1.0)
            item_factors[i, k] = _limited(q + item_rate * (error * p - _L2 * q), 1.0)
