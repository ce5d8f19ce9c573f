"""How near a lower precision's results are to float32's, and how near they should be."""

import numpy as np

LEAST = {"share of equal labels": 0.99, "mean cosine": 0.995, "lowest cosine": 0.98}
# Any rounding may decide a nearer tie between the two best probabilities.
LEAST_LEAD = 0.05


def has_clear_label(logits):
    powers = np.exp(logits - logits.max(1, keepdims=True))
    second, best = np.sort(powers / powers.sum(1, keepdims=True))[:, -2:].T
    return best - second >= LEAST_LEAD


def of_logits(expected, found):
    is_equal = expected.argmax(1) == found.argmax(1)
    return {"share of equal labels": np.mean(is_equal[has_clear_label(expected)])}


def of_embeddings(expected, found):
    lengths = np.linalg.norm(expected, axis=1) * np.linalg.norm(found, axis=1)
    cosines = (expected * found).sum(1) / lengths
    return {"mean cosine": cosines.mean(), "lowest cosine": cosines.min()}
