"""The docstrings, from which the reference is generated, describe every public name."""

import dataclasses
import inspect
import re

import numpy as np
import pandas as pd
import pytest

import riata

PUBLIC_OBJECTS = {name: getattr(riata, name) for name in riata.__all__ if name != "plot"} | {
    f"plot.{name}": getattr(riata.plot, name) for name in riata.plot.__all__
}
CLASSES = [each for each in PUBLIC_OBJECTS.values() if inspect.isclass(each)]
ESTIMATOR_CLASSES = [cls for cls in CLASSES if hasattr(cls, "fit")]
FUNCTIONS = [each for each in PUBLIC_OBJECTS.values() if inspect.isfunction(each)] + [
    method
    for cls in CLASSES
    for name, method in inspect.getmembers(
        cls, lambda each: inspect.isfunction(each) or inspect.ismethod(each)
    )
    if not name.startswith("_") and method.__module__.startswith("riata")
    if name != "get_metadata_routing"
]


def find_described_names(subject, section):
    """The names in a numpydoc section that have a description, in order."""
    text = inspect.getdoc(subject).partition(f"{section}\n{'-' * len(section)}\n")[2].partition("\n--")[0]
    entries = re.findall(r"^\**(\w[\w, ]*?)(?: : .*)?\n    \S", text, re.MULTILINE)
    return [name for entry in entries for name in entry.split(", ")]


def get_name(subject):
    return subject.__qualname__


@pytest.mark.parametrize("subject", dict.fromkeys(ESTIMATOR_CLASSES + FUNCTIONS), ids=get_name)
def test_parameters_are_described(subject):
    expected = inspect.signature(subject).parameters.keys() - {"self"}
    assert sorted(find_described_names(subject, "Parameters")) == sorted(expected)


@pytest.mark.parametrize("function", dict.fromkeys(FUNCTIONS), ids=get_name)
def test_return_value_is_described(function):
    has_result = inspect.signature(function).return_annotation is not None and function is not riata.config
    assert ("\nReturns\n" in inspect.getdoc(function)) == has_result


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("cls", ESTIMATOR_CLASSES, ids=get_name)
def test_fitted_attributes_are_described(cls):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    y = np.arange(40) % 2 + 1
    model = cls(store_cv_results=True) if "store_cv_results" in cls().get_params() else cls()
    model.fit(X, np.column_stack([y, -y]) if "MultiTask" in cls.__name__ else y)
    # scikit-learn's `__dir__` omits `moments_`, which `fit` does not set.
    expected = [name for name in sorted(object.__dir__(model)) if re.fullmatch(r"[^_]\w*_", name)]
    assert sorted(find_described_names(cls, "Attributes")) == expected


@pytest.mark.parametrize("cls", [riata.Moments, riata.Path, riata.Stability, riata.Summary], ids=get_name)
def test_fields_and_properties_are_described(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else []
    expected = [field.name for field in fields if not field.name.startswith("_")]
    assert sorted(find_described_names(cls, "Attributes")) == sorted(expected)
    properties = inspect.getmembers(cls, lambda member: isinstance(member, property))
    assert [name for name, member in properties if not name.startswith("_") and not member.__doc__] == []
