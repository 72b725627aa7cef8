"""A nightly job that updates a model of flight delays, holding one batch of one day's rows at a time.

Usage: python examples/flight_delays.py

The script writes two weeks of synthetic flights. A new carrier starts on day 8, and from then on departures
from ORD are 10 minutes later. The job's only state is two small files.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import riata

DAILY_DECAY = 0.7


def update_model(flights_file, state_directory):
    """Adds a day to the history and refits. Returns the R2 of the previous night's model on that day."""
    history_file, model_file = state_directory / "history.npz", state_directory / "model.json"
    with pq.ParquetFile(flights_file) as file:
        batches = file.iter_batches(batch_size=5000)
        today = riata.Moments.from_batches(batches, target="delay", categorical_features="non_numeric")
    history, score = today, float("nan")
    if history_file.exists():
        score = riata.load(model_file).score_moments(today)
        history = DAILY_DECAY * riata.Moments.load(history_file) + today
    model = riata.ElasticNet(0.01, l1_ratio=0.9, standardize=True, handle_unknown="ignore")
    riata.save(model.fit_moments(history), model_file)
    history.save(history_file)
    return score


def write_flights(file, day):
    rng, row_count = np.random.default_rng(day), 20_000
    carrier = rng.choice(["AA", "DL", "UA", "ZZ"][: 3 if day < 8 else 4], row_count)
    origin = rng.choice(["ATL", "DEN", "JFK", "LAX", "ORD", "SEA"], row_count)
    hour, rain = rng.integers(5, 23, row_count), rng.exponential(2, row_count)
    delay = 0.8 * hour + 2 * rain + 15 * (carrier == "ZZ") + 10 * (origin == "ORD") * (day >= 8)
    columns = {"carrier": carrier, "origin": origin, "hour": hour, "rain": rain}
    pq.write_table(pa.table({**columns, "delay": delay + rng.normal(0, 8, row_count)}), file)


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for day in range(1, 15):
            flights_file = directory / f"day-{day:02}.parquet"
            write_flights(flights_file, day)
            print(f"day {day:2}: R2 before the update {update_model(flights_file, directory):.3f}")

        history = riata.Moments.load(directory / "history.npz")
        print(riata.load(directory / "model.json").summary())
        print(riata.fit_path(history, alphas=20, standardize=True))
        without_rain = history.select(["carrier", "origin", "hour"])
        print(f"R2 without rain: {riata.Ridge().fit_moments(without_rain).score_moments(without_rain):.3f}")


if __name__ == "__main__":
    main()
