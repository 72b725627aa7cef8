"""Passes the keyword arguments of a CV estimator's ``fit`` to its splitter and its scorer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

# The keyword arguments of the methods "split" and "score". A method that nothing was routed to may be absent.
type RoutedParams = dict[str, Mapping[str, Any]]


def make_router(estimator: Any, cv: Any, scoring: Any) -> Any:
    """The routing of metadata from the ``fit`` of ``estimator`` to its splitter and its scorer."""
    router = MetadataRouter(owner=type(estimator).__name__).add_self_request(estimator)
    splitter = cv if hasattr(cv, "split") else None
    router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    mapping = MethodMapping().add(caller="fit", callee="score")
    return router.add(scorer=get_scorer(scoring), method_mapping=mapping)


def route_params(estimator: Any, cv: Any, sample_weight: Any, params: Mapping[str, Any]) -> RoutedParams:
    """Routes ``params``. If metadata routing is disabled, only ``groups`` is accepted, for the splitter."""
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", sample_weight=sample_weight, **params)
        return {"split": routed["splitter"]["split"], "score": routed["scorer"]["score"]}
    name = type(estimator).__name__
    if unsupported := sorted(params.keys() - {"groups"}):
        raise ValueError(
            f"Passing {unsupported} to {name}.fit is only supported if enable_metadata_routing=True, which "
            "sklearn.set_config sets."
        )
    if params.get("groups") is None:
        return {}
    if not hasattr(cv, "split") or type(cv) in (KFold, StratifiedKFold):
        # Ignoring them would put the rows of one group on both sides of a split.
        raise ValueError(
            f"groups was passed to {name}.fit, but its cv does not use groups. Set cv to a group splitter, "
            "such as GroupKFold(5)."
        )
    return {"split": {"groups": params["groups"]}}


def get_splitter_params(routed_params: RoutedParams) -> Mapping[str, Any]:
    """The keyword arguments of the splitter's ``split`` method."""
    return routed_params.get("split", {})


def get_scorer_params(sample_weight: Any, n_rows: int, routed_params: RoutedParams) -> Mapping[str, Any]:
    """The scorer's keyword arguments: its routed metadata, or ``sample_weight`` if routing is disabled."""
    params = dict(routed_params.get("score", {"sample_weight": sample_weight}))
    if (weights := params.pop("sample_weight", None)) is not None:
        params["sample_weight"] = weights if np.ndim(weights) else np.full(n_rows, weights, dtype=np.float64)
    return params
