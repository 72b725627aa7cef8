"""The README and the manual: code blocks print what the pages show, links resolve, and figures are generated.

``RIATA_UPDATE_DOCS=1`` rewrites each output block that differs, instead of failing.
"""

import os
import re
import runpy
from contextlib import contextmanager
from decimal import Decimal
from importlib.metadata import PackageNotFoundError
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import riata

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL_PAGES]
FIGURE_SCRIPT = runpy.run_path(str(ROOT / "examples" / "figures.py"))

EXAMPLE_PATTERN = re.compile(
    r"^(?P<block>```python\n(?P<code>.*?)^```\n)(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
CODE_SPAN_PATTERN = re.compile(r"^```.*?^```$|`[^`\n]*`", re.MULTILINE | re.DOTALL)
LINK_PATTERN = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")
NUMBER_PATTERN = re.compile(r"((?<![\w.])-?\d+\.?\d*(?:e[-+]\d+)?)")

# For numbers that are printed in full, as in SQL. Others may differ by one in their last digit.
RELATIVE_TOLERANCE = Decimal("1e-9")


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_page(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_same_number(actual, expected):
    """Whether two printed numbers differ only by rounding. An integer below 1,000 is an exact count."""
    if actual.isdigit() and expected.isdigit() and len(expected) < 4:
        return actual == expected
    numbers = Decimal(actual), Decimal(expected)
    last_digit_unit = Decimal(10) ** min(number.as_tuple().exponent for number in numbers)
    return abs(numbers[0] - numbers[1]) <= max(last_digit_unit, abs(numbers[1]) * RELATIVE_TOLERANCE)


def is_same_output(actual, expected):
    """Whether two outputs differ at most in alignment, and in the rounding that depends on the CPU."""
    actual_parts, expected_parts = NUMBER_PATTERN.split(actual), NUMBER_PATTERN.split(expected)
    if [part.split() for part in actual_parts[::2]] != [part.split() for part in expected_parts[::2]]:
        return False
    return all(map(is_same_number, actual_parts[1::2], expected_parts[1::2], strict=True))


@contextmanager
def skip_without_data_package():
    try:
        yield
    except PackageNotFoundError as error:
        pytest.skip(f"needs the data set in the package {error.name}")


@pytest.fixture(autouse=True)
def _isolate_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE_PATTERN.search(read_page(page))], ids=lambda page: page.name
)
def test_code_blocks_print_shown_output(page, capsys):
    text, namespace = read_page(page), {"__name__": "__main__"}

    def run_example(example):
        # Blank lines make a traceback report the correct line of the page.
        padding = "\n" * text.count("\n", 0, example.start("code"))
        exec(compile(padding + example["code"], page, "exec"), namespace)
        output = re.sub(r" +$", "", capsys.readouterr().out, flags=re.MULTILINE)
        if is_same_output(output, example["output"] or ""):
            return example[0]
        return example["block"] + (f"\n```text\n{output}```\n" if output else "")

    with skip_without_data_package():
        updated_text = EXAMPLE_PATTERN.sub(run_example, text)
    if os.environ.get("RIATA_UPDATE_DOCS"):
        page.write_text(updated_text, encoding="utf-8")
    assert updated_text == read_page(page)


@pytest.mark.parametrize(
    ("actual", "expected", "is_same"),
    [
        ("alpha  0.5001", "alpha 0.5", True),
        ("[-0.  1.24]", "[ 0.  1.25]", True),
        ("error 3198", "error 3197", True),
        ("0.30000000000000004", "0.29999999999999993", True),
        ("alpha 0.51", "alpha 0.53", False),
        ("alpha 0.55", "alpha 0.5", False),
        ("5 of 10", "4 of 10", False),
        ("x1 0.5", "x2 0.5", False),
        ("0.5 0.5", "0.5", False),
        ("True", "", False),
    ],
)
def test_output_comparison_allows_only_rounding(actual, expected, is_same):
    assert is_same_output(actual, expected) == is_same


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_file_and_heading(page):
    for file, anchor in LINK_PATTERN.findall(CODE_SPAN_PATTERN.sub("", read_page(page))):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in find_anchors(target), f"{file}#{anchor}"


def test_readme_and_site_list_every_page():
    navigation = read_page(ROOT / "docs" / "index.md").split()
    for page in MANUAL_PAGES:
        assert page.stem in navigation or page.stem == "index"
        assert f"(docs/{page.name})" in read_page(README) or read_page(page).startswith("```{include}")


def test_reference_lists_every_public_name():
    expected = {*riata.__all__, *(f"plot.{name}" for name in riata.plot.__all__)} - {"plot"}
    listed = re.findall(r"^   ([\w.]+)$", read_page(ROOT / "docs" / "reference.md"), re.MULTILINE)
    assert set(listed) == expected


def test_pages_show_every_figure():
    shown = {name for page in MANUAL_PAGES for name in re.findall(r"\(figures/(\w+)\.png\)", read_page(page))}
    assert shown == FIGURE_SCRIPT["FIGURES"].keys()


@pytest.mark.parametrize("name", FIGURE_SCRIPT["FIGURES"])
def test_figure_is_generated(name, tmp_path):
    with skip_without_data_package():
        FIGURE_SCRIPT["write_figure"](name, tmp_path)
    assert plt.imread(tmp_path / f"{name}.png").shape == plt.imread(ROOT / f"docs/figures/{name}.png").shape
