"""The code that the benchmarks share. docs/benchmarks.md describes the method.

Workers import `cases`, `datasets`, `measurements` and `runners` under Python 3.11, which adelie requires.
"""
