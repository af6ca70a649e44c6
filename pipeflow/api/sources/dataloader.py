"""The source over a user's `DataLoader`."""

from typing import Any

from pipeflow.api.dataset import Dataset


def from_dataloader(loader: Any) -> Dataset:
    """The batches of a `torch.utils.data.DataLoader`, from its dataset, sampler, `collate_fn` and workers.

    `as_dataloader()` yields what the loader would. Dict iterators name the parts of a tuple or list `column_0`, ...

    >>> loader = torch.utils.data.DataLoader([(0, "a"), (1, "b")], batch_size=2)
    >>> list(pf.from_dataloader(loader).as_dataloader())
    [[tensor([0, 1]), ('a', 'b')]]
    """
    from torch.utils import data

    from pipeflow.integrations.iterable_style import IterableLoader
    from pipeflow.integrations.map_style import MapStyleLoader

    if not isinstance(loader, data.DataLoader):
        hint = "; convert its .loader, and put the result back there" if hasattr(loader, "loader") else ""
        raise TypeError(f"from_dataloader takes a torch.utils.data.DataLoader, not {type(loader).__name__}{hint}")
    if type(loader).__iter__ is not data.DataLoader.__iter__ and not type(loader).__module__.startswith("torchdata."):
        raise TypeError(
            f"{type(loader).__name__} has an __iter__ of its own, whose work would be lost; give from_dataloader a "
            "plain DataLoader with the same arguments, and wrap or prepare the result"
        )
    if isinstance(loader.dataset, data.IterDataPipe):
        raise TypeError("from_dataloader cannot shard or seed an IterDataPipe; use an IterableDataset")
    iterable = isinstance(loader.dataset, data.IterableDataset)
    return Dataset(IterableLoader(loader) if iterable else MapStyleLoader(loader))
