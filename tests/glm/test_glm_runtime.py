"""A GLM's result does not depend on the thread count or on the display of its progress."""

import numpy as np
import pytest
import scipy.sparse as sp
from glm_samples import assert_same_glm, make_glm, make_glm_cv, make_glm_data
from sample_data import split_into_batches
from sklearn.base import clone

import riata


@pytest.mark.parametrize(
    ("family", "model", "shape", "convert"),
    [
        ("binomial", make_glm("binomial"), (60_000, 20), np.asarray),
        ("multinomial", make_glm("multinomial", l1_ratio=0.5), (20_000, 10), np.asfortranarray),
        ("poisson", make_glm_cv("poisson"), (20_000, 10), sp.csr_array),
        ("binomial", make_glm("binomial", l1_ratio=1), (100, 4000), np.asarray),
    ],
    ids=["tall", "multinomial", "sparse folds", "wide"],
)
def test_bits_do_not_depend_on_thread_count(family, model, shape, convert):
    X, y, offset = make_glm_data(family, *shape)
    models = []
    for thread_count in 1, 3:
        with riata.config(threads=thread_count):
            models.append(clone(model).fit(convert(X), y, offset=offset))
    assert_same_glm(*models, rtol=0)


def test_stream_shows_its_passes_and_erases_the_bar(capsys):
    X, y, _ = make_glm_data("poisson")
    batches = split_into_batches(X, y, boundaries=[80, 160])
    expected = make_glm("poisson").fit_batches(batches)
    assert capsys.readouterr() == ("", "")
    with riata.config(progress=True):
        assert_same_glm(make_glm("poisson").fit_batches(batches), expected, rtol=0)
    output = capsys.readouterr().err
    assert "pass 3" in output
    assert "1/3" in output
    assert output.rstrip("\r").rpartition("\r")[2].isspace()


def test_core_reports_the_progress_of_a_path(capsys):
    X, y, _ = make_glm_data("binomial", 100_000, 20)
    with riata.config(progress=True):
        riata.fit_path(X, y, family="binomial")
    assert "%" in capsys.readouterr().err


def test_interrupt_between_batches_keeps_the_model():
    X, y, _ = make_glm_data("gamma")
    model, passes = make_glm("gamma").fit(X[:100], y[:100]), iter(range(3))
    coef = model.coef_

    def read_batches():
        if next(passes, None) is None:
            raise KeyboardInterrupt
        return [(X, y)]

    with pytest.raises(KeyboardInterrupt):
        model.fit_batches(read_batches)
    assert model.coef_ is coef
