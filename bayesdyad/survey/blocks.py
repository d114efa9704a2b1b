"""Questionnaires on a list of items: balanced in frequency, pairs and position. Items are numbers from 0."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from bayesdyad._typing import Array
from bayesdyad.kernels.block_design import anneal

# Makes the information of a disconnected design invertible, and joining its parts the largest gain of all.
_RIDGE = 1e-3
_SWAPS_PER_ENTRY = 2000
_MAX_SWAPS = 500_000
# Elements of the inverse that accepted swaps may update in total.
_MAX_ELEMENT_UPDATES = 10**10
# In units of what one unevenly repeated pair costs.
_INITIAL_TEMPERATURE = 0.6
_FINAL_TEMPERATURE = 0.05
_RELABELLINGS = 100


def compute_information(tasks: Array, count: int) -> Array:
    """Return the information about equal worths, up to a factor: the Laplacian of the pairs that are shown together."""
    pairs = np.zeros((count, count))
    np.add.at(pairs, (tasks[:, :, None], tasks[:, None, :]), 1.0)
    return np.diag(np.diag(pairs)) - pairs / tasks.shape[1]


def efficiency(tasks: Array, count: int) -> float:
    """Return the D-efficiency against a balanced incomplete block design, whether or not one of this size exists."""
    if not is_connected(tasks, count):
        return 0.0
    eigenvalues = np.linalg.eigvalsh(compute_information(tasks, count))[1:]
    return float(np.exp(np.log(eigenvalues).mean()) / eigenvalues.mean())


def is_connected(tasks: Array, count: int) -> bool:
    links = (np.ones(tasks.size), (np.repeat(tasks[:, 0], tasks.shape[1]), tasks.ravel()))
    return connected_components(sparse.csr_matrix(links, (count, count)), directed=False)[0] == 1


def _build_version(count: int, size: int, tasks: int, rng: np.random.Generator) -> Array:
    design = (np.arange(tasks * size) % count).reshape(tasks, size)
    swaps = min(_SWAPS_PER_ENTRY * design.size, _MAX_SWAPS, _MAX_ELEMENT_UPDATES // count**2)
    uneven_pair = 2 / max(design.size / count * (size - 1), 2) ** 2
    temperatures = uneven_pair * np.geomspace(_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, swaps)
    inverse = np.linalg.inv(compute_information(design, count) + _RIDGE * np.eye(count) + 1 / count)
    return anneal(design, inverse, temperatures, rng.random((swaps, 3)))


def _relabel_version(version: Array, shown: Array, rng: np.random.Generator) -> Array:
    """Give its frequent slots to the items that were shown least, and choose labels that repeat the fewest pairs."""
    count = len(shown)
    frequent_first = np.argsort(-np.bincount(version.ravel(), minlength=count), kind="stable")
    labels = np.empty((_RELABELLINGS, count), np.int64)
    labels[:, frequent_first] = np.argsort(np.diag(shown) + rng.random(labels.shape), axis=1)
    return min(
        (labelling[version] for labelling in labels),
        key=lambda tasks: shown[tasks[:, :, None], tasks[:, None, :]].sum(),
    )


def balance_positions(tasks: Array) -> Array:
    """Reorder each task so that every item takes every position equally often, to within one.

    An item's showings are cut into runs with one for each position. Tasks and runs then form a bipartite graph, whose
    edges are coloured by one perfect matching after another (König's theorem).
    """
    count, size = tasks.shape
    order = np.argsort(tasks.ravel(), kind="stable")
    items = tasks.ravel()[order]
    showing = np.arange(len(items)) - np.searchsorted(items, items)
    runs = np.empty(len(items), np.int64)
    runs[order] = np.cumsum(showing % size == 0) - 1
    # Further tasks fill up the runs that are short.
    lengths = np.bincount(runs)
    left = np.concatenate([runs, np.repeat(np.arange(len(lengths)), size - lengths)]).reshape(-1, size)
    arranged = np.empty_like(tasks)
    for position in range(size):
        rows = np.repeat(np.arange(len(left)), left.shape[1])
        graph = sparse.csr_matrix((np.ones(left.size), (rows, left.ravel())), (len(left), len(left)))
        matched = maximum_bipartite_matching(graph, perm_type="column")
        is_taken = np.arange(left.shape[1]) == (left == matched[:, None]).argmax(axis=1)[:, None]
        arranged[:, position] = items[np.flatnonzero(showing % size == 0)][matched[:count]]
        left = left[~is_taken].reshape(len(left), -1)
    return arranged


def build_balanced_design(count: int, size: int, tasks: int, versions: int, rng: np.random.Generator) -> Array:
    """Return (task, position) items, one version after another. Each version is the first under other labels."""
    first = _build_version(count, size, tasks, rng)
    shown = np.zeros((count, count))
    drawn = []
    for _ in range(versions):
        drawn.append(rng.permutation(_relabel_version(first, shown, rng)))
        np.add.at(shown, (drawn[-1][:, :, None], drawn[-1][:, None, :]), 1.0)
    return np.vstack(drawn)
