name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        # The first wheel uses the stable ABI, which free-threaded CPython 3.14 does not have.
        python: ["3.14", "3.14t"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: rustup update stable
      - name: Build the sdist and a manylinux wheel
        if: runner.os == 'Linux'
        run: make wheel
      - name: Build a wheel
        if: runner.os != 'Linux'
        run: |
          python -m pip install --group build
          maturin build --release --locked --interpreter python --out dist
      - run: python scripts/check_installation.py dist/*.whl
      - name: Run all tests
        if: matrix.python == '3.14'
        run: |
          cargo test --locked --package riata-core
          python -m pip install --group test dist/*.whl
          python -m pytest
      # Some dependencies of the other tests have no free-threaded wheels.
      - name: Run the core tests and the thread tests
        if: matrix.python == '3.14t'
        run: |
          python -m pip install --group core-test dist/*.whl
          python -X gil=0 -m pytest @scripts/platforms/core_tests.txt tests/runtime/test_{free_threading,threads}.py
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}-${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error
      - if: matrix.os == 'ubuntu-24.04' && matrix.python == '3.14'
        uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - name: Check that the tag matches the version
        run: ls "dist/riata-${GITHUB_REF_NAME#v}.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

  publish:
    needs: draft
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # for trusted publishing
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
