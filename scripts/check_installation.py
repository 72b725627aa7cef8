"""Installs riata into a new virtual environment outside the checkout, and uses it with no Rust on PATH.

Usage: check_installation.py SOURCE...

Each SOURCE is the path of a wheel or an sdist, or a git URL. Only the build of an sdist or a git URL sees
the caller's PATH.
"""

import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"

LOGISTIC_FIT = """
import shutil, sys
import numpy as np
from scipy.special import expit
import riata

assert riata.__file__.startswith(sys.prefix), riata.__file__
assert shutil.which("cargo") is None and shutil.which("rustc") is None

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 10))
y = rng.random(2000) < expit(X[:, 0] - X[:, 1])
model = riata.LogisticRegression(alpha=1.0).fit(X, y)
residuals = y - expit(X @ model.coef_[0] + model.intercept_[0])
gradient = np.append(model.coef_[0] - X.T @ residuals, residuals.sum()) / len(y)
print(f"riata {riata.__version__}: the logistic fit has a gradient of {abs(gradient).max():.0e}")
assert abs(gradient).max() < 1e-8
"""


def read_readme_example() -> str:
    """The first Python code block of the README."""
    blocks: list[str] = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.DOTALL)
    return blocks[0]


def check_installation(source: str, directory: Path) -> None:
    """Raises ``CalledProcessError`` if the installation or one of the programs fails."""
    builder = venv.EnvBuilder(with_pip=True)
    builder.create(directory)
    context = builder.ensure_directories(directory)
    python = [context.env_exec_cmd, "-I"]
    run_environment = {**os.environ, "PATH": context.bin_path}
    build_environment = run_environment if source.endswith(".whl") else os.environ

    # The README's example uses pandas.
    install_command = [*python, "-m", "pip", "install", "--quiet", source, "pandas"]
    subprocess.run(install_command, env=build_environment, check=True)
    for program in read_readme_example(), LOGISTIC_FIT:
        subprocess.run([*python, "-c", program], cwd=directory, env=run_environment, check=True)


if __name__ == "__main__":
    for source in sys.argv[1:] or sys.exit(__doc__):
        print(f"Checking {source}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            check_installation(source, Path(directory).resolve())
