import numpy as np
import pytest


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)
