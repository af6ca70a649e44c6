"""This process's place among those that train on different batches. Ranks that share one model count as one."""

import os
import sys
from typing import Any

from pipeflow.ops.ranks.group import distributed

_declared: dict[Any, tuple[int, int]] = {}  # for the default process group, what a trainer has said


def declare(size: int, rank: int) -> None:
    if group := distributed():
        _declared.clear()
        _declared[group.group.WORLD] = size, rank


def world_size() -> int:
    return int(group.get_world_size()) if (group := distributed()) else _from_environment()[0]


def size_and_rank() -> tuple[int, int]:
    if not (group := distributed()):
        return _from_environment()
    known = _declared.get(group.group.WORLD) or _from_accelerate(group) or _from_device_mesh(group)
    return known or (group.get_world_size(), group.get_rank())


def _from_environment() -> tuple[int, int]:
    size, rank = os.environ.get("WORLD_SIZE", "1"), os.environ.get("RANK", "0")
    if not (size.isdigit() and rank.isdigit() and int(rank) < int(size)) or (size != "1" and "RANK" not in os.environ):
        raise ValueError(
            f"RANK={os.environ.get('RANK')} and WORLD_SIZE={size} name no rank; set both, or pass them to shard"
        )
    return int(size), int(rank)


def _from_accelerate(group: Any) -> tuple[int, int] | None:
    """In its mesh, neighbouring ranks share a model under tensor and context parallelism."""
    module = sys.modules.get("accelerate.state")
    state = module.AcceleratorState._shared_state if module else {}
    if (mesh := state.get("ds_device_mesh") or state.get("device_mesh")) is None:
        return None
    sizes = dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True))
    sharing = sizes.get("tp", 1) * sizes.get("cp", 1)
    return group.get_world_size() // sharing, group.get_rank() // sharing


def _from_device_mesh(group: Any) -> tuple[int, int] | None:
    """A `DeviceMesh` names each of its process groups after its dimension."""
    groups = {getattr(own, "group_desc", ""): own for own in group.distributed_c10d._world.pg_map}
    if any(name.startswith("mesh_") and word in name for name in groups for word in ("fsdp", "shard", "replica")):
        return None  # more than one dimension is data-parallel
    data = groups.get("mesh_data_parallel", groups.get("mesh_dp"))
    return None if data is None else (data.size(), data.rank())
