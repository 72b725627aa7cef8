"""The GLM families of the benchmarks. ``eta`` has one column for each linear predictor."""

import numpy as np
from scipy import special


class Binomial:
    @staticmethod
    def draw_targets(rng, signal):
        return rng.random(len(signal)) < special.expit(2 * signal[:, 0] - 1)

    @staticmethod
    def encode_targets(y):
        return y[:, None]

    @staticmethod
    def compute_losses(y, eta):
        return np.logaddexp(0, eta[:, 0]) - y * eta[:, 0]

    apply_link = staticmethod(special.logit)


class Multinomial:
    @staticmethod
    def draw_targets(rng, signal):
        while True:  # until every class occurs
            labels = np.argmax(2 * signal + rng.gumbel(size=signal.shape), axis=1)
            if len(np.unique(labels)) == signal.shape[1]:
                return labels

    @staticmethod
    def encode_targets(y):
        return (y[:, None] == np.unique(y)).astype(float)

    @staticmethod
    def compute_losses(y, eta):
        return special.logsumexp(eta, axis=1) - eta[np.arange(len(y)), y.astype(int)]

    apply_link = staticmethod(np.log)


class _LogLink:
    @staticmethod
    def encode_targets(y):
        return y[:, None]

    apply_link = staticmethod(np.log)


class Poisson(_LogLink):
    @staticmethod
    def draw_targets(rng, signal):
        return rng.poisson(np.exp(0.7 * signal[:, 0] - 1))

    @staticmethod
    def compute_losses(y, eta):
        return special.xlogy(y, y) - y * (1 + eta[:, 0]) + np.exp(eta[:, 0])


class Gamma(_LogLink):
    @staticmethod
    def draw_targets(rng, signal):
        return rng.gamma(2, np.exp(0.7 * signal[:, 0]) / 2)

    @staticmethod
    def compute_losses(y, eta):
        return eta[:, 0] - np.log(y) + y * np.exp(-eta[:, 0]) - 1


class Tweedie(_LogLink):
    POWER = 1.5  # the formulas below hold for this power only

    @staticmethod
    def draw_targets(rng, signal):
        """A Poisson number of exponential variables, with a dispersion of 2."""
        root_mean = np.exp(0.35 * signal[:, 0])
        return rng.gamma(rng.poisson(root_mean), root_mean)

    @staticmethod
    def compute_losses(y, eta):
        root_mean = np.exp(eta[:, 0] / 2)
        return 2 * (np.sqrt(y) - root_mean) ** 2 / root_mean


# `draw_targets` takes a signal of mean 0 and variance 1. `compute_losses` returns half the unit deviances.
FAMILIES = {
    "binomial": Binomial,
    "multinomial": Multinomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
}


def draw_class_indicators(rng, signal):
    """Returns the targets of a ridge classifier, -1 or 1: one column for each column of ``signal``."""
    family = Binomial if signal.shape[1] == 1 else Multinomial
    return 2.0 * family.encode_targets(family.draw_targets(rng, signal)) - 1


def decode_class_indicators(y):
    return (y > 0).astype(int) if y.ndim == 1 else y.argmax(axis=1)
