"""Keeps riata's fitted attributes from overwriting those of a subclass written for scikit-learn.

Such a subclass may use a name, like ``scale_``, that its scikit-learn base class leaves free. A fit replaces
the instance's ``__dict__`` and never assigns an attribute, so every assignment is the subclass's own.
"""

from typing import Any

# The attributes that a fit may set or delete although scikit-learn's class of the same name does not.
EXTENSION_ATTRIBUTES = (
    "alpha_1se_",
    "alpha_at_edge_",
    "alpha_min_",
    "cv_results_",
    "path_",
    "rank_",
    "relax_",
    "scale_",
    "singular_",
)

# The key in an instance's `__dict__` of the names that have been assigned.
ASSIGNED_NAMES_KEY = "_assigned_names"


class _TrackedAttribute:
    """An instance attribute that records that it was assigned."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, model: object, owner: type) -> Any:
        if model is None:
            return self
        if self.name not in vars(model):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        return vars(model)[self.name]

    def __set__(self, model: object, value: Any) -> None:
        attributes = vars(model)
        attributes[self.name] = value
        attributes[ASSIGNED_NAMES_KEY] = {self.name, *attributes.get(ASSIGNED_NAMES_KEY, ())}

    def __delete__(self, model: object) -> None:
        self.__get__(model, type(model))
        attributes = vars(model)
        del attributes[self.name]
        attributes[ASSIGNED_NAMES_KEY] = attributes.get(ASSIGNED_NAMES_KEY, set()) - {self.name}


def is_riata_class(cls: type) -> bool:
    """Whether ``cls`` is defined in this package."""
    return cls.__module__.partition(".")[0] == "riata"


def track_assignments(subclass: type) -> None:
    """Makes the instances of ``subclass`` record assignments to `EXTENSION_ATTRIBUTES`."""
    for name in EXTENSION_ATTRIBUTES:
        if not hasattr(subclass, name):
            setattr(subclass, name, _TrackedAttribute(name))


def get_assigned_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """The entries of an instance's ``__dict__`` that a fit must preserve."""
    return {name: attributes[name] for name in attributes.get(ASSIGNED_NAMES_KEY, ()) if name in attributes}
