"""The progress bar appears for long jobs in an interactive session, or when it is forced."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from assertions import assert_same_model
from sample_data import make_drifting_data, split_into_batches
from tqdm.auto import tqdm

import riata
from riata._runtime import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def capture_progress_output(monkeypatch, stream, delay_seconds, mode):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", delay_seconds)
    with riata.config(progress=mode):
        riata.Lasso().fit_batches(split_into_batches(*make_drifting_data(), boundaries=[200, 400]))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("stream", "delay_seconds", "mode", "is_shown"),
    [
        (Terminal, 0, "auto", True),
        (Terminal, np.inf, "auto", False),
        (io.StringIO, 0, "auto", False),
        (io.StringIO, np.inf, True, True),
        (Terminal, 0, False, False),
    ],
    ids=["long", "short", "logged", "forced", "off"],
)
def test_bar_visibility(monkeypatch, stream, delay_seconds, mode, is_shown):
    text = capture_progress_output(monkeypatch, stream(), delay_seconds, mode)
    assert ("batches" in text and "1/3" in text) if is_shown else text == ""


def test_core_reports_its_progress_without_changing_fit(capsys):
    X, y = make_drifting_data(300_000, 60)
    expected = riata.LassoCV().fit(X, y)
    assert capsys.readouterr() == ("", "")
    with riata.config(progress=True):
        assert_same_model(riata.LassoCV().fit(X, y), expected, rtol=0)
    out, err = capsys.readouterr()
    assert out == ""
    assert "%" in err
    assert err.rstrip("\r").rpartition("\r")[2].isspace(), "the bar is erased"


def test_bar_is_erased_before_error_is_shown(capsys):
    with riata.config(progress=True), pytest.raises(TypeError):
        riata.Lasso().fit_batches([make_drifting_data(), None])
    assert capsys.readouterr().err.rstrip("\r").rpartition("\r")[2].isspace()


class Logger:
    def write(self, text):
        pass

    def flush(self):
        pass


class BrokenTerminal(Terminal):
    def write(self, text):
        raise BrokenPipeError


class UnflushableTerminal(Terminal):
    def flush(self):
        raise OSError("No space left on device")


def make_closed_stream():
    stream = io.StringIO()
    stream.close()
    return stream


def is_tqdm_lock_free():
    lock = tqdm.get_lock().locks[-1]
    if is_acquired := lock.acquire(timeout=5):
        lock.release()
    return is_acquired


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["auto", True])
@pytest.mark.parametrize(
    "make_stream", [Logger, BrokenTerminal, UnflushableTerminal, make_closed_stream, io.BytesIO, lambda: None]
)
def test_unusable_stderr_does_not_fail_fit(monkeypatch, make_stream, mode):
    X, y = make_drifting_data(100_000, 30)

    def fit_models():
        return riata.LassoCV().fit(X, y), riata.Lasso().fit_batches(
            split_into_batches(X, y, boundaries=[200, 400])
        )

    expected = fit_models()
    monkeypatch.setattr(sys, "stderr", make_stream())
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    with riata.config(progress=mode):
        for model, reference in zip(fit_models(), expected, strict=True):
            assert_same_model(model, reference, rtol=0)
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(is_tqdm_lock_free).result()


def test_failed_import_of_tqdm_does_not_fail_fit(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    assert capture_progress_output(monkeypatch, Terminal(), 0, True) == ""


def test_interrupt_in_display_stops_fit(monkeypatch):
    class InterruptedTerminal(Terminal):
        def isatty(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capture_progress_output(monkeypatch, InterruptedTerminal(), 0, "auto")


def test_invalid_progress_setting_is_rejected():
    with pytest.raises(ValueError, match="progress must be"), riata.config(progress="yes"):
        pass
