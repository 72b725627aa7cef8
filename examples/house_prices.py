"""From a CSV file of house sales to a deployed model: a JSON file for a service, and SQL for a database."""

import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import riata


def write_sales(path, row_count=3_000):
    """Synthetic sales, with text columns, a missing value for "no garage", and columns on any scale."""
    rng = np.random.default_rng(0)
    premiums = {"Old Town": 60_000, "St. Mary's": 25_000, "Harbor": 0, "Northgate": 0, "Airport": -40_000}
    sales = pd.DataFrame(
        {
            "district": rng.choice(list(premiums), row_count),
            "living_area": rng.lognormal(4.7, 0.3, row_count).round(),
            "lot_area": rng.lognormal(7, 1.2, row_count).round(),
            "bathrooms": rng.integers(1, 4, row_count),
            "year_built": rng.integers(1920, 2025, row_count),
            "garage": rng.choice(["attached", "detached", None], row_count),
            "roof": rng.choice(["slate", "tile", "metal"], row_count),
            "month_sold": rng.integers(1, 13, row_count),
        }
    )
    sales["price"] = (
        sales.district.map(premiums)
        + 2_000 * sales.living_area
        + 4 * sales.lot_area
        + 12_000 * sales.bathrooms
        + 400 * (sales.year_built - 1920)
        - 15_000 * sales.garage.isna()
        + rng.normal(0, 25_000, row_count)
    ).round(-2)
    sales.to_csv(path, index=False)


def train_model(X, y):
    model = riata.LassoCV(
        alphas="auto",
        rule="1se",
        standardize=True,
        categorical_features="non_numeric",
        handle_unknown="ignore",
    )
    return model.fit(X, y)


def predict_in_database(model, listings):
    with closing(sqlite3.connect(":memory:")) as connection:
        listings.to_sql("listings", connection, index=False)
        query = f"SELECT {riata.to_sql(model)} AS price FROM listings ORDER BY rowid"
        return pd.read_sql(query, connection).price


def main(directory):
    write_sales(directory / "sales.csv")
    X = pd.read_csv(directory / "sales.csv")
    X_train, X_test, y_train, y_test = train_test_split(X.drop(columns="price"), X.price, random_state=0)
    model = train_model(X_train, y_train)
    print(model.summary())
    score = model.score(X_test, y_test)
    print(f"\nR2 on held-out sales: {score:.3f}")
    assert score > 0.88

    riata.save(model, directory / "model.json")
    deployed = riata.load(directory / "model.json")
    listings = X_test.replace({"district": {"Harbor": "Marina"}})  # a district that the model has not seen
    prices = model.predict(listings)
    assert np.array_equal(deployed.predict(listings), prices)
    assert np.allclose(predict_in_database(deployed, listings), prices, rtol=1e-12)
    print(f"The loaded model and SQLite reproduce all {len(prices)} predictions.")


if __name__ == "__main__":
    with TemporaryDirectory() as directory_name:
        main(Path(directory_name))
