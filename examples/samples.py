"""Writes the sample model and data of docs/files.md, docs/tables.md and docs/serving.md.

Run it with `.venv/bin/python -m examples.samples churn build/csv`.
"""

import argparse
import csv
import json
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

DAYS = ["2026-12-24", "2026-12-25"]


def users(count=100):
    """Each user's age, visits and spend."""
    random = np.random.default_rng(0)
    ages, visits = random.integers(18, 80, count), random.integers(0, 30, count)
    spends = random.uniform(0, 200, count).round(2)
    return list(zip(ages.tolist(), visits.tolist(), spends.tolist()))


def write_churn(folder):
    """A logistic model of `features` [N, 3], and its inputs as a CSV and as two days of events."""
    import tensorflow as tf

    model = tf.Module()
    model.weights = tf.Variable([0.02, -0.1, -0.005])

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="features")])
    def serve(features):
        return {"probability": tf.sigmoid(tf.linalg.matvec(features, model.weights))}

    tf.saved_model.save(model, str(folder / "churn"), signatures=serve)

    rows = list(enumerate(users()))
    columns = ["id", "age", "visits", "spend"]
    _write_csv(folder / "users.csv", columns, [(n, *user) for n, user in rows])
    events = [{"id": n, "features": user, "day": DAYS[n % 2]} for n, user in rows]
    (folder / "events.json").write_text("".join(f"{json.dumps(event)}\n" for event in events))


def _write_csv(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


SAMPLES = {"churn": write_churn}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sample", choices=SAMPLES)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    SAMPLES[arguments.sample](arguments.folder)
    print(f"{arguments.folder} holds", *sorted(path.name for path in arguments.folder.iterdir()))
