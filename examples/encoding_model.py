"""Predicts the time series of a thousand brain voxels from a stimulus, with an alpha for each voxel."""

import pickle

import numpy as np
from scipy.signal import lfilter
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneGroupOut

import riata


def simulate_experiment(run_count=7, run_length=100, feature_count=150, voxel_count=1_000):
    """Stimulus features, responses and the run of each time point. The first half of the voxels respond."""
    rng = np.random.default_rng(0)
    runs = np.repeat(np.arange(run_count), run_length)

    def make_autocorrelated(column_count):
        noise = rng.normal(size=(run_count, run_length, column_count))
        return lfilter([1], [1, -0.8], noise, axis=1).reshape(len(runs), column_count).astype(np.float32)

    stimulus = make_autocorrelated(feature_count)
    gains = np.linspace(3, -3, voxel_count).clip(0) / np.sqrt(feature_count)
    tuning = rng.normal(size=(feature_count, voxel_count)) * gains
    return stimulus, stimulus @ tuning + make_autocorrelated(voxel_count), runs


def main():
    stimulus, responses, runs = simulate_experiment()
    train, test = runs < runs.max(), runs == runs.max()
    alphas = np.geomspace(1, 1e6, 19)

    # Neighboring time points share their noise, so whole runs are held out.
    model = riata.RidgeCV(alphas, cv=LeaveOneGroupOut(), alpha_per_target=True)
    model.fit(stimulus[train], responses[train], groups=runs[train])
    scores = r2_score(responses[test], model.predict(stimulus[test]), multioutput="raw_values")
    for name, voxels in {"responsive": slice(250), "unresponsive": slice(500, None)}.items():
        alpha, score = np.median(model.alpha_[voxels]), scores[voxels].mean()
        print(f"{name} voxels: median alpha {alpha:,.0f}, R2 on a new run {score:.2f}")
    assert scores[:250].mean() > 0.6

    # Leave-one-out predicts each row's noise from its neighbors, and so selects too little regularization.
    leaky = riata.RidgeCV(alphas, alpha_per_target=True).fit(stimulus[train], responses[train])
    leaky_score = leaky.score(stimulus[test], responses[test])
    print(f"Mean R2: {scores.mean():.2f} with runs held out, {leaky_score:.2f} with leave-one-out")
    assert scores.mean() > leaky_score + 0.1

    pickle_size = len(pickle.dumps(model))
    print(f"The pickle has {pickle_size / 1e6:.1f} MB, of which coef_ is {model.coef_.nbytes / 1e6:.1f} MB.")
    assert pickle_size < 2 * model.coef_.nbytes


if __name__ == "__main__":
    main()
