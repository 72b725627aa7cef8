"""scikit-learn's installed tests pass with riata's estimators and functions in place of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import sklearn

SKLEARN_TEST_DIRECTORY = Path(sklearn.__file__).parent / "linear_model" / "tests"
SUPPORT_DIRECTORY = Path(__file__).parents[1] / "support"

# Each file, its `-k` expression, and the minimum number of cases that must call riata and pass.
SUITES = [
    ("test_coordinate_descent.py", "", 220),
    ("test_sparse_coordinate_descent.py", "", 100),
    ("test_ridge.py", "", 800),
    ("test_base.py", "not preprocess_data and not rescale and not make_dataset and not proba", 25),
    ("test_common.py", "Ridge or Lasso or Elastic or LinearR or Logistic or Poisson or Gamma or Tweedie", 50),
    ("test_logistic.py", "", 330),
    ("../_glm/tests/test_glm.py", "", 160),
]


@pytest.mark.parametrize(
    ("file", "selection", "min_passed_count"), SUITES, ids=[Path(suite[0]).name for suite in SUITES]
)
def test_scikit_learn_tests_pass(file, selection, min_passed_count, tmp_path):
    config_file = tmp_path / "pytest.ini"
    config_file.write_text("[pytest]\n")
    python_path = os.pathsep.join(filter(None, [str(SUPPORT_DIRECTORY), os.environ.get("PYTHONPATH")]))
    options = ["-q", "--tb=short", "--disable-warnings", "--noconftest", "--import-mode=importlib"]
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "sklearn_plugin",
            "-c",
            config_file,
            *options,
            "-k",
            selection,
            SKLEARN_TEST_DIRECTORY / file,
        ],
        env=os.environ | {"PYTHONPATH": python_path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= min_passed_count, result.stdout
