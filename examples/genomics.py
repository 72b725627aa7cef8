"""Finds the markers behind a trait among far more markers than animals, which come in families."""

import numpy as np
from sklearn.model_selection import GroupKFold

import riata

CAUSAL_EFFECTS = {150: 1.0, 620: -0.9, 1_040: 0.8, 1_777: 0.8}


def simulate_study(family_count=50, family_size=8, marker_count=2_000):
    """Genotypes (0, 1 or 2 copies of an allele), a trait, and the family of each animal."""
    rng = np.random.default_rng(0)
    families = np.repeat(np.arange(family_count), family_size)
    frequencies = rng.beta(4, 6, (family_count, marker_count))
    genotypes = rng.binomial(2, frequencies[families]).astype(np.int8)
    trait = genotypes[:, list(CAUSAL_EFFECTS)] @ list(CAUSAL_EFFECTS.values())
    trait += 0.3 * rng.normal(size=family_count)[families] + rng.normal(size=len(families))
    return genotypes, trait, families


def main():
    genotypes, trait, families = simulate_study()
    train, test = families < 40, families >= 40

    # Relatives share both markers and environment, so each family stays within one fold.
    model = riata.LassoCV(alphas="auto", relax=[0, 0.5, 1], cv=GroupKFold(5), standardize=True)
    model.fit(genotypes[train], trait[train], groups=families[train])
    print(model.summary())
    assert model.alpha_at_edge_ is None
    assert set(np.flatnonzero(model.coef_)) == set(CAUSAL_EFFECTS)

    # BIC selects a point of the unrelaxed path without folds.
    path = riata.fit_path(genotypes[train], trait[train], standardize=True, eps=0.2)
    index = path.bic.argmin()
    predictions = {
        f"relax={model.relax_}": model.predict(genotypes[test]),
        f"BIC, {path.n_nonzero[index]} markers": path.predict(genotypes[test], alpha=path.alphas[index]),
    }
    for name, values in predictions.items():
        correlation = np.corrcoef(values, trait[test])[0, 1]
        print(f"Correlation with the trait in new families ({name}): {correlation:.2f}")
        assert correlation > 0.6


if __name__ == "__main__":
    main()
