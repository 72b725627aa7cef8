#!/usr/bin/env bash
# Builds the wheel for free-threaded CPython, and runs the core Python tests and those of threads on it.

source scripts/platforms/common.sh

readonly DIRECTORY=$PLATFORMS_DIRECTORY/free-threaded
readonly INTERPRETER=$DIRECTORY/python/bin/python

create_environment "$DIRECTORY/python" linux-64 "python=3.14.*=*_cp314t"
build_wheel "$DIRECTORY/dist" --locked --interpreter "$INTERPRETER"
install_wheel "$DIRECTORY"/dist/*.whl --python "$INTERPRETER"

# Without PYTHON_GIL=0, the import of any test dependency could enable the GIL.
PYTHON_GIL=0 "$INTERPRETER" -m pytest -q $CORE_TESTS tests/runtime/test_{free_threading,interrupts,threads}.py "$@"
