import doctest
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.utils.estimator_checks import check_estimator

from streamd import learn

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "library.md"


def test_the_documented_examples_run():
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert (failed, attempted > 20) == (0, True)


def test_every_public_name_loads_and_is_documented():
    for name in learn.__all__:
        assert getattr(learn, name).__doc__
        assert name in PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["Scaler", "KMeans", "PCA"])
def test_the_transformers_pass_the_checks_of_scikit_learn(name):
    check_estimator(getattr(learn, name)(), on_skip=None)


def test_importing_the_library_loads_nothing_heavy_and_starts_nothing():
    code = (
        "import sys, threading, streamd.learn; assert not {'numpy', 'numba'} & set(sys.modules);"
        "from streamd.learn import *; assert threading.active_count() == 1;"
        "assert not {'aiokafka', 'fastapi', 'prometheus_client'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
