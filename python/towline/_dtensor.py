"""Where the local part of a DTensor lies in the whole."""

import math
import sys
from typing import Any

from towline.errors import InvalidError


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def local_of(tensor: Any) -> Any:
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def _cuts_of(tensor: Any) -> list[tuple[int, int]]:
    """The mesh dimensions that shard it, each with its dimension of the tensor, in the order in
    which they cut. Over tensor parallelism FSDP2 cuts last, though its mesh dimension is first."""
    cuts: list[tuple[int, int]] = []
    for axis, placement in reversed(list(enumerate(tensor.placements))):
        if placement.is_replicate():
            continue
        if not hasattr(placement, "dim"):
            raise InvalidError(
                f"its placement {placement} does not hold its values; redistribute it"
            )
        factor, at = getattr(placement, "split_factor", 1), 0
        while factor > 1 and at < len(cuts):
            factor /= tensor.device_mesh.size(cuts[at][0]) if cuts[at][1] == placement.dim else 1
            at += 1
        if factor != 1:
            raise InvalidError(
                f"its placement {placement} gives it several pieces; redistribute it"
            )
        cuts.insert(at, (axis, placement.dim))
    return cuts


def place_of(tensor: Any) -> tuple[list[int], list[int]]:
    """The offset and the shape of the local part. Each cut is as torch.chunk() makes it."""
    mesh, offset, shape = tensor.device_mesh, [0] * tensor.dim(), list(tensor.shape)
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        if not shape:
            raise InvalidError("this rank is not in its mesh")
        return offset, [0] * len(shape)
    for axis, dimension in _cuts_of(tensor):
        chunk = -(-shape[dimension] // mesh.size(axis))
        start = min(chunk * coordinate[axis], shape[dimension])
        offset[dimension] += start
        shape[dimension] = min(chunk, shape[dimension] - start)
    local = list(local_of(tensor).shape)
    if local != shape and (math.prod(local) or math.prod(shape)):
        raise InvalidError(
            f"its local shape is {tuple(local)}, where its placements give {tuple(shape)}; "
            "pass its to_local() with a Shard"
        )
    return offset, shape
