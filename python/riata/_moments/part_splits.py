"""Cross-validation splits of a list of `Moments`, in which each part takes the role of a row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from riata._model_selection.splits import collect_splits, generate_split_indices
from riata._moments.moments import Moments
from riata._riata import Splits


def split_parts(cv: Any, parts: Sequence[Moments]) -> Splits:
    """The splits of ``cv`` over ``parts``. If ``cv`` is None, each part is held out in turn."""
    part_count = len(parts)
    weights = np.array([part.weight for part in parts])
    try:
        # X has no columns and y is None, so a splitter that reads either one raises.
        X = np.empty((part_count, 0))
        index_pairs = list(generate_split_indices(part_count if cv is None else cv, X, None, part_count, {}))
        splits = collect_splits(index_pairs, part_count)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"fit_moments applies cv to the {part_count} Moments as if each were a row, without X, y or "
            f"groups, and that failed: {error} Set cv=None to hold out each Moments in turn, or pass a list "
            "of (train, test) indices into the Moments."
        ) from error
    for fold, (train, test) in enumerate(index_pairs):
        if weights.any() and not (weights[test].any() and weights[train].any()):
            role = "training" if weights[test].any() else "test"
            raise ValueError(f"There is no {role} row in fold {fold} whose weight is above zero.")
    return splits
