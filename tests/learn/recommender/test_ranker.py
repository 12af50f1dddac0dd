import numpy as np
import pytest

from streamd.learn.recommender import history, signals, softmax
from streamd.learn.recommender.content import Content
from streamd.learn.recommender.history import Histories
from streamd.learn.recommender.ranker import Actions, Ranker
from streamd.learn.recommender.scoring import Scorer


def new_ranker(users=50, items=600, entries=100_000):
    ranker = Ranker(Histories(users, entries), Content(items), items)
    ranker.admit(np.arange(items), np.ones(items, bool), np.arange(items) + 1)
    return ranker


def like(ranker, users, items, hidden=0):
    users, items = np.array(users), np.array(items)
    ones, never = np.ones_like(items), np.zeros(len(items), bool)
    entries = history.make_entries(items + 1, items, np.nan * ones, history.STRONGEST * ones, hidden * ones)
    ranker.learn(Actions(users, never, entries, never, ones), items)


def items_of(ranker, user):
    return [history.row_of(entry) for entry in ranker.histories.of(user)]


def random_likes(count, users=50, items=600):
    rng = np.random.default_rng(0)
    return rng.integers(users, size=count), rng.zipf(1.2, count) % items


def test_scores_agree_with_the_formula():
    ranker, (users, items) = new_ranker(), random_likes(12_000)  # long enough for the fastest counts to be rescaled
    like(ranker, users, items)

    pasts, followers = [[] for _ in range(50)], [[] for _ in range(600)]
    for user, item in zip(users, items, strict=True):
        for leader in pasts[user][:3]:
            followers[leader].append(item)
        pasts[user] = [item, *(other for other in pasts[user] if other != item)]
    ages = np.arange(len(items), 0, -1)
    counts = [np.bincount(items, 0.5 ** (ages / half_life), 600) for half_life in signals.HALF_LIVES]
    shares = 0.8 ** np.arange(20) / np.linalg.norm(0.8 ** np.arange(20))
    votes = sum(shares[n] * np.bincount(followers[pasts[7][n]][-31:], minlength=600) for n in range(8))
    vectors, weights = ranker.vectors.values, ranker.weights[0, signals.ACTIVE]
    terms = [*np.log(0.1 + np.array(counts)), vectors @ (shares @ vectors[pasts[7][:20]]), np.log1p(votes)]
    np.testing.assert_allclose(Scorer(ranker).for_user(7).values, weights[:5] @ terms, atol=0.02)


def test_a_step_follows_the_gradient_of_the_softmax():
    ranker, work = new_ranker(), softmax.Workspace.new()
    like(ranker, *random_likes(2000), hidden=1)
    tables, past = ranker.arrays, ranker.histories.of(3)
    item = next(item for item in range(600) if item not in items_of(ranker, 3))
    tables.totals[signals.EVENTS] += 1
    liked = signals.fill_taste(tables.vectors, tables.marks, past, work.liked, work.shares, work.taste)
    count = softmax.draw_rivals(tables, work, past, item, liked)
    rivals, terms, taste = work.rivals[:count], work.terms[:, :count], work.taste[0]
    assert count > 5
    assert not set(rivals) & set(items_of(ranker, 3))

    vectors, squares, (weights, weight_squares) = (
        tables.vectors.copy(),
        tables.counts[:, 3].copy(),
        tables.weights[:, 0],
    )
    odds = np.exp(weights @ terms[:-1]) / terms[-1]
    errors = odds / odds.sum() - np.eye(count)[0]
    by_weight, by_taste = terms[:-1] @ errors, np.zeros_like(taste)
    expected_weights = weights - 0.2 * by_weight / np.sqrt(weight_squares + by_weight**2)
    for rival, error in zip(rivals, errors, strict=True):
        if squares[rival]:
            by_taste += error * weights[3] * vectors[rival]
            squares[rival] += np.sum((error * weights[3] * taste) ** 2)
            step = error * weights[3] * taste + 0.1 * abs(error) * vectors[rival]
            vectors[rival] -= 0.5 * step / np.sqrt(squares[rival])
    for leader, share in zip(work.liked[:liked], work.shares, strict=False):
        vectors[leader] -= share * by_taste / np.sqrt(squares[leader] + np.sum((share * by_taste) ** 2))

    softmax.descend(tables, work, signals.ACTIVE, liked, count, np.float32(1))
    np.testing.assert_allclose(tables.vectors, vectors, atol=1e-3)
    np.testing.assert_allclose(weights, np.maximum(expected_weights, [0, 0, 0.02, 0.1, 0.1, 0.5]), atol=1e-3)


@pytest.mark.parametrize("n", [1, 10, 5000])
@pytest.mark.parametrize("order", [np.sort, np.random.default_rng(0).permutation])
def test_the_best_are_those_that_sorting_gives(n, order):
    values = order(np.arange(3000, dtype=np.float32))
    assert Scorer(new_ranker(items=3000)).best(values, n).tolist() == np.argsort(-values)[:n].tolist()


def test_histories_agree_with_lists():
    ranker, (users, items) = new_ranker(), random_likes(20_000)
    pasts = [{} for _ in range(50)]
    for part in np.split(np.arange(len(users)), 20):
        like(ranker, users[part], items[part])
        for user, item in zip(users[part], items[part], strict=True):
            pasts[user][item] = pasts[user].pop(item, None)
        ranker.histories.forget(users[part[0]])
        pasts[users[part[0]]].clear()
    assert [items_of(ranker, user) for user in range(50)] == [list(past) for past in pasts]
    assert ranker.histories.state()["pool"]["values"].size < 2 * sum(map(len, pasts)) + 4096


def test_a_full_pool_forgets_whole_users_from_the_least_recent():
    ranker = new_ranker(users=500, entries=1000)
    like(ranker, np.repeat(range(500), 10), np.tile(range(10), 500))
    gone = ranker.histories.evicted
    assert 420 < gone < 445
    assert [items_of(ranker, user) for user in range(500)] == [[]] * gone + [list(range(10))] * (500 - gone)


def test_one_user_cannot_fill_the_pool():
    ranker = new_ranker(entries=1000)
    like(ranker, [0] * 600, range(600))
    assert items_of(ranker, 0) == list(range(350, 600))
    assert ranker.histories.dropped == 350
