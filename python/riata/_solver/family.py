"""`Family`: the distribution and the link of a model. The core has the losses that fits minimize."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax, xlogy

from riata import _riata
from riata._validation.dtypes import FloatArray


class Family(NamedTuple):
    """``power`` is the exponent of the variance function ``mean ** power``, or None if it has no such form.

    ``link`` is "identity", "log", "logit" or "softmax".
    """

    name: str
    power: float | None
    link: str

    @property
    def has_classes(self) -> bool:
        """Whether the targets are class labels."""
        return self.link in ("logit", "softmax")

    def resolve(self, classes: NDArray[Any]) -> Family:
        """This family, with `LOGISTIC` resolved by the class count. Raises if that count is unsupported."""
        if len(classes) < 2:
            raise ValueError(
                "A classifier needs samples of at least 2 classes in the data, but the data contains only "
                f"one class: {classes[0]}"
            )
        if self == BINOMIAL and len(classes) > 2:
            raise ValueError(f"family='binomial' requires 2 classes; got {len(classes)}. Use 'multinomial'.")
        if self == LOGISTIC:
            return BINOMIAL if len(classes) == 2 else MULTINOMIAL
        return self

    def make_core_family(self, class_count: int) -> _riata.Family:
        """The core's loss. Only the multinomial family reads ``class_count``."""
        if self.link == "logit":
            return _riata.Family.binomial()
        if self.link == "softmax":
            return _riata.Family.multinomial(class_count)
        return _riata.Family.tweedie(self.power or 0.0, self.link == "log")

    def compute_mean(self, linear_predictor: NDArray[Any]) -> Any:
        """The inverse link. For the multinomial family, axis 1 holds the classes."""
        if self.link == "log":
            return np.exp(linear_predictor)
        if self.link == "logit":
            return expit(linear_predictor)
        return softmax(linear_predictor, axis=1) if self.link == "softmax" else linear_predictor

    def compute_unit_deviances(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """The deviance of each target of a family without classes; NaN where ``mean`` is not a valid mean."""
        power = self.power or 0.0
        if power == 0:
            return np.square(y - mean)
        with np.errstate(divide="ignore", invalid="ignore"):
            if power == 1:
                half_deviances = xlogy(y, y) - xlogy(y, mean) + mean - y
            elif power == 2:
                half_deviances = np.log(mean / y) + y / mean - 1
            else:
                saturated = np.maximum(y, 0) ** (2 - power) / ((1 - power) * (2 - power))
                linear = np.where(y == 0, 0.0, y * mean ** (1 - power)) / (1 - power)
                half_deviances = saturated - linear + mean ** (2 - power) / (2 - power)
        deviances: FloatArray = np.where(mean >= 0, 2 * half_deviances, np.nan)
        return deviances

    def check_targets(self, y: FloatArray) -> None:
        """Raises unless ``y`` is finite and in the domain of a family without classes."""
        if not np.isfinite(y).all():
            raise ValueError("Input y contains NaN or infinity. Drop those rows or impute the values.")
        power, min_target = self.power or 0.0, y.min(initial=np.inf)
        if (power > 0 and min_target < 0) or (power >= 2 and min_target == 0):
            raise ValueError(
                f"Some value(s) of y are out of the valid range of the {self.name} family with power "
                f"{power:g}, which is y {'>' if power >= 2 else '>='} 0; got {min_target:g}."
            )


GAUSSIAN = Family("gaussian", None, "identity")
BINOMIAL = Family("binomial", None, "logit")
MULTINOMIAL = Family("multinomial", None, "softmax")
LOGISTIC = Family("logistic", None, "logit")  # binomial or multinomial, until the classes are known
POISSON = Family("poisson", 1.0, "log")
GAMMA = Family("gamma", 2.0, "log")


def make_tweedie_family(power: float, link: str = "auto") -> Family:
    """The Tweedie family. As in scikit-learn, the link "auto" is the identity only for ``power <= 0``."""
    if link == "auto":
        link = "identity" if power <= 0 else "log"
    return Family("tweedie", float(power), link)
