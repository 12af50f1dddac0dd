"""Sales of homes, payments and ratings of films: each has a pattern to learn, under noise."""

import math
from random import Random
from typing import Any

_PRICE_BY_CITY = {"Lisbon": 90_000, "Porto": 30_000, "Madrid": 120_000, "Valencia": 0, "Lyon": 150_000}
_RISK_BY_MERCHANT = {"groceries": -1.5, "fuel": -0.5, "books": -1.0, "travel": 0.5, "phones": 1.5, "gift cards": 2.5}
_RISK_BY_CHANNEL = {"in person": -1.5, "app": 0.0, "web": 0.8}

# Every title is two words that suggest its genre, so that a list of recommendations can be judged by eye.
_WORDS_BY_GENRE = {
    "sci-fi": ("Silent Frozen Distant Broken Binary Outer", "Orbit Galaxy Android Comet Starship"),
    "romance": ("Summer Secret Tender Parisian Belated Moonlit", "Kiss Wedding Letters Promise Waltz"),
    "crime": ("Cold Crooked Perfect Midnight Dirty Double", "Heist Alibi Witness Ransom Verdict"),
    "western": ("Dusty Lonesome Wild Red Lawless High", "Canyon Saddle Sheriff Prairie Outlaw"),
    "horror": ("Haunted Creeping Buried Pale Cursed Hollow", "Cellar Doll Crypt Asylum Scarecrow"),
}
_NAMES = "ada bo cleo dev eli fay gus hana ivo june kai lena milo nia omar pia quinn rosa sam tess"


def sale(random: Random) -> dict[str, Any]:
    area, age = round(random.lognormvariate(4.4, 0.3)), random.randrange(80)
    rooms, city = max(1, round(random.gauss(area / 28, 0.6))), random.choice(list(_PRICE_BY_CITY))
    worth = 40_000 + 2_600 * area + 9_000 * rooms - 700 * age + _PRICE_BY_CITY[city]
    return {"city": city, "area": area, "rooms": rooms, "age": age, "price": round(worth * random.gauss(1, 0.05), -2)}


def payment(random: Random) -> dict[str, Any]:
    merchant, channel = random.choice(list(_RISK_BY_MERCHANT)), random.choice(list(_RISK_BY_CHANNEL))
    amount, account_days = round(random.lognormvariate(3.8, 0.8), 2), round(random.expovariate(1 / 400))
    attempts = 1 + int(random.expovariate(1.2))
    risk = _RISK_BY_MERCHANT[merchant] + _RISK_BY_CHANNEL[channel] + amount / 80 + attempts - account_days / 200 - 4.5
    return {
        "merchant": merchant,
        "channel": channel,
        "amount": amount,
        "account_days": account_days,
        "attempts": attempts,
        "verdict": "fraud" if random.random() < (1 + math.tanh(risk)) / 2 else "ok",
    }


class Audience:
    """Viewers who mostly watch, and rate highest, one genre each. New viewers keep arriving."""

    _WATCHING = 200
    _RATINGS_PER_ARRIVAL = 15

    def __init__(self, random: Random) -> None:
        self._random, self._ratings = random, 0
        self._names = _NAMES.split()
        self._films = [
            [f"The {first} {second} ({genre})" for first in firsts.split() for second in seconds.split()]
            for genre, (firsts, seconds) in _WORDS_BY_GENRE.items()
        ]
        for films in self._films:
            random.shuffle(films)
        self._merit = {film: random.gauss(0, 0.5) for films in self._films for film in films}

    def rating(self) -> dict[str, Any]:
        random = self._random
        self._ratings += 1
        newest = self._ratings // self._RATINGS_PER_ARRIVAL
        viewer = random.randint(max(0, newest - self._WATCHING), newest)
        favourite = self._films[viewer % len(self._films)]
        films = favourite if random.random() < 0.75 else random.choice(self._films)
        film = films[int(len(films) * random.random() ** 1.5)]
        stars = random.gauss((4 if films is favourite else 2.5) + self._merit[film], 0.5)
        namesakes, name = divmod(viewer, len(self._names))
        return {"user": f"{self._names[name]}{namesakes or ''}", "movie": film, "stars": min(5, max(1, round(stars)))}
