"""A lecture on ridge and the lasso, on the diabetes data of Efron et al. (2004). It writes lecture.png."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riata

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
figure, axes = plt.subplots(2, 3, figsize=(16, 9), layout="constrained")

# Why does the lasso select features? Its constraint region has corners on the axes.
pair = X[["bmi", "s1"]]
for ax, model in zip(axes[:, 0], [riata.Ridge(400), riata.Lasso(12)], strict=True):
    pipeline = make_pipeline(StandardScaler(), model).fit(pair, y)
    riata.plot.geometry(pipeline, pair, y, ax=ax).set_title(type(model).__name__)
    print(f"{model}: {riata.effective_df(pipeline, pair):.2f} degrees of freedom, with the intercept")

# How do the coefficients shrink? Ridge keeps all ten, and the lasso adds them one at a time.
ridge = riata.RidgeCV("auto", standardize=True).fit(X, y)
lasso = riata.LassoCV(cv=10, standardize=True, rule="1se").fit(X, y)
riata.plot.path(ridge, x="df", ax=axes[0, 1])
riata.plot.path(lasso, x="l1_norm", ax=axes[1, 1])

# Which alpha? The simplest model whose error is within one standard error of the minimum.
riata.plot.cv(lasso, ax=axes[0, 2])
print(lasso.path_, lasso.summary(), sep="\n\n")

# Would other patients give the same features?
single_alpha = riata.Lasso(lasso.alpha_, standardize=True)
result = riata.stability(single_alpha, X, y, n_resamples=50, alphas=lasso.alphas_[:70:5], random_state=0)
riata.plot.stability(result, ax=axes[1, 2])
print(result)
assert set(result.to_frame().query("frequency == 1").feature) >= {"bmi", "s5"}

figure.savefig("lecture.png")
