"""Finding the training rows that are unusually like a held-out row, from activations alone."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse import csr_array, vstack

from probeworks.probing.features import standard_scale

LARGEST_FAMILY = 10  # the tail is fitted from this rank down, so that a row's relatives do not shape it
TAIL_RANKS = 4  # and down to this many times that rank, or to a twentieth of the rows
CHANCE_NEIGHBOURS = 0.02  # that the tail predicts for a row with no relatives
MOST_COSINE = 1 - 1e-6
SIMILARITIES_AT_ONCE = 1 << 22


def _whitened(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors in which what many rows share, such as a class or a topic, counts for little."""
    mean = train.mean(axis=0, dtype=np.float64).astype(train.dtype)
    scale = standard_scale(mean, train.std(axis=0))
    train, test = (train - mean) / scale, (test - mean) / scale
    # Shrunk half way to the identity: with fewer rows than dimensions, full whitening makes all rows equally far.
    factor = cholesky(train.T @ train / len(train) + np.eye(len(mean), dtype=train.dtype), lower=True)
    train, test = (solve_triangular(factor, values.T, lower=True).T for values in (train, test))
    train, test = (values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-12) for values in (train, test))
    return train, test


def near_neighbours(train: np.ndarray, test: np.ndarray) -> csr_array:
    """From vectors [row, width], a mask [test row, train row] of the pairs that are outliers in similarity.

    Unrelated texts share words, so their similarities have a tail that is about exponential, far from normal. It
    is fitted below each test row's nearest rows, so it does not matter how many test rows have relatives.
    """
    train, test = _whitened(train, test)
    upper = max(min(LARGEST_FAMILY, len(train) // (2 * TAIL_RANKS)), 1)
    lower = min(max(TAIL_RANKS * upper, len(train) // 20), len(train) - 1)
    masks = []
    for some in np.array_split(test, -(-len(test) * len(train) // SIMILARITIES_AT_ONCE)):
        similarity = np.arctanh(np.clip(some @ train.T, -MOST_COSINE, MOST_COSINE))
        ranked = -np.partition(-similarity, [upper, lower], axis=1)
        scale = np.median(ranked[:, upper] - ranked[:, lower]) / np.log(lower / upper)
        masks.append(csr_array(similarity > ranked[:, [upper]] + scale * np.log(upper / CHANCE_NEIGHBOURS)))
    return vstack(masks, format="csr")
