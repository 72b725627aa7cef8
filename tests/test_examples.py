"""Every script in ``examples/`` runs with no arguments. Most assert their own results."""

import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from subprocesses import TIMEOUT_SECONDS

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"

# They may start worker processes, which import the script, so they need an interpreter of their own.
PARQUET_SCRIPTS = ["parquet_pyarrow.py", "parquet_dask.py"]

# test_docs.py runs figures.py, which takes an argument.
OTHER_SCRIPTS = sorted(
    {file.name for file in EXAMPLES_DIRECTORY.glob("*.py")} - {*PARQUET_SCRIPTS, "demo.py", "figures.py"}
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("script", OTHER_SCRIPTS)
def test_script_runs_without_warning(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script])
    matplotlib.use("agg")
    runpy.run_path(str(EXAMPLES_DIRECTORY / script), run_name="__main__")
    plt.close("all")
    assert capsys.readouterr().out


def test_demo_runs_on_fewer_rows(capsys):
    demo = runpy.run_path(str(EXAMPLES_DIRECTORY / "demo.py"))
    demo["tune_on_diabetes"]()
    demo["compare_with_scikit_learn"](row_count=1_000)
    assert "Speedup over scikit-learn" in capsys.readouterr().out


@pytest.mark.parametrize("script", PARQUET_SCRIPTS)
def test_parquet_script_recovers_true_coefficients(script):
    output = subprocess.check_output(
        [sys.executable, EXAMPLES_DIRECTORY / script], text=True, timeout=TIMEOUT_SECONDS
    )
    actual = {name: float(value) for name, value in map(str.split, output.splitlines()[1:])}
    expected = {"area": 3, "rooms": 12, "garden": 40, "house_number": 0, "latitude": 0}
    assert actual == pytest.approx(expected, rel=0.15)
