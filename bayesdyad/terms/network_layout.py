"""A network's weights and dyads, laid out as its kernels take them."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesdyad._typing import Array
from bayesdyad.data import Rankings
from bayesdyad.kernels.layout import offsets_of
from bayesdyad.kernels.runtime.records import record
from bayesdyad.kernels.terms import network
from bayesdyad.kernels.terms.network_layers import KINDS, count_lanes
from bayesdyad.terms.base import SIDES


def build_layers(
    data: Rankings,
    features: Mapping[str, Array],
    indices: Sequence[Array],
    activation: str,
    dtype: type,
    *,
    by_id: bool,
) -> network.Layers:
    """Take the encoded features by side, and the value indices of the blocks in the order that `Neural` builds them."""
    no_features: Array = np.zeros(0, dtype)
    lane_count = count_lanes(no_features)
    padded: list[Array] = []

    def append_block(block: Array) -> int:
        """Return the block's start, in groups of lanes."""
        start = sum(rows.size for rows in padded) // lane_count
        padding = -block.shape[-1] % lane_count
        padded.append(np.pad(np.atleast_2d(block), ((0, 0), (0, padding)), constant_values=-1))
        return start

    sources = dict.fromkeys(SIDES, network.Source(no_features, 0, 0))
    for (side, matrix), block in zip(features.items(), indices, strict=False):
        flat_features = np.require(matrix, dtype, ["C", "W"]).ravel()
        sources[side] = network.Source(flat_features, matrix.shape[1], append_block(block))
    id_start = append_block(indices[len(features)]) if by_id else -1
    first_bias, *deeper, output = indices[len(features) + by_id :]
    units = [len(first_bias)]
    bias_starts = [append_block(first_bias)]
    for matrix, bias in zip(deeper[::2], deeper[1::2], strict=True):
        units.append(len(bias))
        bias_starts.append(append_block(np.vstack([bias, matrix])))
    output_start = append_block(output)

    contexts = data.context_codes if "context" in features else np.zeros(len(data.links), int)
    entries = np.argsort(contexts, kind="stable")
    return record(
        network.Layers,
        activation=KINDS.index(activation),
        indices=np.concatenate(padded, axis=None),
        **sources,
        id_start=id_start,
        item_count=len(data.items),
        units=units,
        groups=np.ceil(np.divide(units, lane_count)),
        bias_starts=bias_starts,
        output_start=output_start,
        entries=entries,
        items=data.item_codes[entries],
        offsets=offsets_of(np.bincount(contexts)),
    )
