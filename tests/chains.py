"""Every operator, beside the plain Python that it equals. Rows are {"x": int, "seq": [int, ...], "load": a payload}.

An operator is a function of a small number `n`, of worker options `w` and of the `Payload` `p`. It returns how to
apply it to a dataset, and either `Same(rows -> rows)` or `Holds((rows before, rows after) -> bool)`.
"""

import collections
import itertools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from helpers import flat, plain

import pipeflow as pf
from pipeflow import text, transforms

Same = collections.namedtuple("Same", ["model"])
Holds = collections.namedtuple("Holds", ["check"])

COLUMNS = ["x", "seq", "load"]


class Payload(NamedTuple):
    """A kind of cell for the column `load`, which most operators only carry along."""

    cell: Callable[[int], Any]
    ragged: bool = False
    buffer_bytes: int = 1500  # a default shuffle buffer that holds a dozen rows or two


def words(x):
    return ["plain", "naïve café", "日本語のテキスト", "🙂"][x % 4] * (1 + x % 3) + str(x)


PAYLOADS = {
    "lists": Payload(lambda x: [x + 2] * (x % 4) if x % 20 > 3 else [], ragged=True),
    "text": Payload(words),
    "text or None": Payload(lambda x: words(x) if x % 7 > 1 else None),
    "floats or None": Payload(lambda x: x + 0.5 if x % 7 > 1 else None),
    "dicts": Payload(lambda x: {"id": x, "name": words(x), "box": [x + 0.5, 0.25]}),
    "large arrays": Payload(lambda x: np.arange(128) + (x + 0.5), buffer_bytes=16_000),
    "large text after small": Payload(lambda x: words(x) * (1 if x % 50 < 20 else 150), buffer_bytes=40_000),
}


def value_of(cell):
    """Plain Python, without what the models leave open: NaN becomes None, and 2.0 becomes 2."""
    if isinstance(cell, dict):
        return {name: value_of(part) for name, part in cell.items()}
    if isinstance(cell, float):
        return None if cell != cell else int(cell) if cell.is_integer() else cell
    if isinstance(cell, list | tuple):
        return [value_of(part) for part in cell]
    return value_of(plain(cell)) if hasattr(cell, "tolist") else cell


def row(x, p):
    return {"x": x, "seq": np.full(x * 7 % 6, x + 1), "load": p.cell(x)}


def table(numbers, p):
    made = [row(x, p) for x in numbers]
    return {name: [r[name] for r in made] for name in COLUMNS} | {"x": np.array(numbers, np.int64)}


def model_rows(numbers, p):
    return [value_of(row(x, p)) for x in numbers]


def bag(rows):
    return sorted(json.dumps(r, sort_keys=True) for r in rows)


def distinct(rows):
    return len(set(bag(rows)))


def chunked(items, size, drop=False):
    groups = [items[start : start + size] for start in range(0, len(items), size)]
    return [group for group in groups if len(group) == size or not drop]


def listed(group):
    """Rows as one batch; dict cells go leaf by leaf."""
    return {name: listed([r[name] for r in group]) for name in group[0]} if isinstance(group[0], dict) else group


def unlisted(batch):
    if not isinstance(batch, dict):
        return batch
    return [dict(zip(batch, cells, strict=True)) for cells in zip(*map(unlisted, batch.values()), strict=True)]


def ragged_columns(p):
    return ["seq", "load"] if p.ragged else ["seq"]


def as_lists(p):
    return dict.fromkeys(ragged_columns(p), "list")


def padded(group, p, left=False):
    batch = listed(group)
    for name in ragged_columns(p):
        width = max(map(len, batch[name]))
        gaps = [[0] * (width - len(cell)) for cell in batch[name]]
        batch[name] = [gap + cell if left else cell + gap for gap, cell in zip(gaps, batch[name], strict=True)]
    return batch


def unpadded(batches):
    """The rows of these batches. No list in a row holds a 0 of its own."""
    return [
        {name: [item for item in cell if item] if isinstance(cell, list) else cell for name, cell in r.items()}
        for r in flat(map(unlisted, batches))
    ]


def when_full(rows, key, size):
    buckets, batches = collections.defaultdict(list), []
    for r in rows:
        buckets[key(r)].append(r)
        if len(buckets[key(r)]) == size(key(r)):
            batches.append(buckets.pop(key(r)))
    return batches + [buckets[name] for name in sorted(buckets)]


def pooled(rows, size, pool):
    batches = []
    for part in chunked(rows, pool):
        whole = len(part) - len(part) % size
        batches += chunked(sorted(part[:whole], key=lambda r: len(r["seq"])), size) + chunked(part[whole:], size)
    return batches


def windows(rows, size, step, key):
    groups = [list(group) for _, group in itertools.groupby(rows, key)]
    return [group[start : start + size] for group in groups for start in range(0, len(group) - size + 1, step)]


def loaded(x, seq, p):
    return {"x": x, "seq": seq, "load": p.cell(int(x))}


def restored(data, p):
    return data.map_rows(lambda r: loaded(r["x"].sum(), r["x"] + 1, p))


def summed(groups, p):
    return [value_of(loaded(sum(r["x"] for r in group), [r["x"] + 1 for r in group], p)) for group in groups]


def as_rows(packed, p):
    return packed.map_rows(lambda r: loaded(r["segment_ids"].max(), r["seq"][r["segment_ids"] > 0], p))


def fail_on(n):
    return lambda x: x + 0 // (int(x) % (n + 1))


def other_rows(n, p):
    return pf.NumpySlicesDataset(table(range(500, 500 + n), p)).map(lambda x: x, "x")


def extra(n, p):
    return model_rows(range(500, 500 + n), p)


def is_within(part, whole):
    rest = iter(whole)
    return all(r in rest for r in part)


def is_mix(first, second, after):
    return bag(after) == bag(first + second) and is_within(first, after) and is_within(second, after)


def is_shuffle(before, after):
    """With 30 distinct rows and a buffer of 3, the order survives by chance once in 6**10."""
    return bag(before) == bag(after) and (before != after or distinct(before) < 30)


def is_part(before, after):
    is_subset = not collections.Counter(bag(after)) - collections.Counter(bag(before))
    return is_subset and (0 < len(after) < len(before) or distinct(before) < 50)


def offspring(x, seq, load):
    """The dataset of up to three rows that `flat_map` makes of one."""
    return pf.NumpySlicesDataset({"x": x + np.arange(x % 4), "seq": [seq] * (x % 4), "load": [load] * (x % 4)})


def families(rows):
    return [[r | {"x": r["x"] + step} for step in range(r["x"] % 4)] for r in rows]


def is_shuffled_within(groups, after):
    rest = iter(after)
    got = [list(itertools.islice(rest, len(group))) for group in groups]
    could_move = sum(len(group) > 1 for group in groups)
    return not list(rest) and list(map(bag, got)) == list(map(bag, groups)) and (got != groups or could_move < 25)


def measured(rows, name="seq"):
    return [r | {name: len(r[name])} for r in rows]


ROW_OPERATORS = {
    "map": lambda n, w, p: (
        lambda d: d.map(lambda x: x + n, "x", **w),
        Same(lambda rows: [r | {"x": r["x"] + n} for r in rows]),
    ),
    "map the payload": lambda n, w, p: (lambda d: d.map(lambda load: load, "load", **w), Same(list)),
    "map to another payload": lambda n, w, p: (
        lambda d: d.map(lambda x, _: (x, p.cell(int(x) // n)), ["x", "load"], **w),
        Same(lambda rows: [r | {"load": value_of(p.cell(r["x"] // n))} for r in rows]),
    ),
    "map batched": lambda n, w, p: (
        lambda d: d.map(lambda seqs: [seq[:n] for seq in seqs], "seq", batched=True, **w),
        Same(lambda rows: [r | {"seq": r["seq"][:n]} for r in rows]),
    ),
    "map skipping": lambda n, w, p: (
        lambda d: d.map([transforms.TypeCast(np.int64), fail_on(n)], "x", on_error="skip", **w),
        Same(lambda rows: [r for r in rows if r["x"] % (n + 1)]),
    ),
    "map at random": lambda n, w, p: (
        lambda d: d.map(lambda x: x % 1000 + 1000 * pf.rng().integers(9), "x", **w),
        Holds(lambda old, new: [r | {"x": r["x"] % 1000} for r in old] == [r | {"x": r["x"] % 1000} for r in new]),
    ),
    "map_rows": lambda n, w, p: (
        lambda d: d.map_rows(lambda r: r | {"seq": r["seq"] + [n]}, as_python=True, **w),
        Same(lambda rows: [r | {"seq": r["seq"] + [n]} for r in rows]),
    ),
    "transforms": lambda n, w, p: (
        lambda d: d.map([text.AddToken(n), text.Truncate(4)], "seq", **w),
        Same(lambda rows: [r | {"seq": [n, *r["seq"]][:4]} for r in rows]),
    ),
    "transform at random": lambda n, w, p: (
        lambda d: d.map(transforms.RandomApply([text.AddToken(n, begin=False)]), "seq", **w),
        Holds(lambda old, new: all(b in (a, a | {"seq": [*a["seq"], n]}) for a, b in zip(old, new, strict=True))),
    ),
    "filter": lambda n, w, p: (
        lambda d: d.filter(lambda x: x % (n + 1), "x", **w),
        Same(lambda rows: [r for r in rows if r["x"] % (n + 1)]),
    ),
    "nulls": lambda n, w, p: (
        lambda d: d.map(lambda x: x if x % 3 else None, "x", **w).apply(
            lambda d: d.drop_null(["x"]) if n % 2 else d.fill_null({"x": 3})
        ),
        Same(lambda rows: [r if r["x"] % 3 else r | {"x": 3} for r in rows if r["x"] % 3 or not n % 2]),
    ),
    "drop_null": lambda n, w, p: (
        lambda d: d.drop_null(),
        Same(lambda rows: [r for r in rows if r["load"] is not None]),
    ),
    "rename and project": lambda n, w, p: (
        lambda d: d.rename("x", "y").project(["load", "seq", "y"]).rename("y", "x").project(COLUMNS),
        Same(list),
    ),
    "project the payload away": lambda n, w, p: (
        lambda d: d.project(["x", "seq"]).map_rows(lambda r: loaded(r["x"], r["seq"], p), **w),
        Same(lambda rows: [value_of(loaded(r["x"], r["seq"], p)) for r in rows]),
    ),
    "shuffle": lambda n, w, p: (lambda d: d.shuffle(3 * n), Holds(is_shuffle)),
    "shuffle by default": lambda n, w, p: (lambda d: d.shuffle(), Holds(is_shuffle)),
    "filter and shuffle": lambda n, w, p: (
        lambda d: d.filter(lambda x: x % (n + 2), "x", **w).shuffle(),
        Holds(lambda old, new: is_shuffle([r for r in old if r["x"] % (n + 2)], new)),
    ),
    "take": lambda n, w, p: (lambda d: d.take(9 * n), Same(lambda rows: rows[: 9 * n])),
    "skip": lambda n, w, p: (lambda d: d.skip(n), Same(lambda rows: rows[n:])),
    "split": lambda n, w, p: (lambda d: d.split([0.6, 0.4], seed=n)[n % 2], Holds(is_part)),
    "repeat": lambda n, w, p: (lambda d: d.repeat(2), Same(lambda rows: rows * 2)),
    "repeat for ever": lambda n, w, p: (
        lambda d: d.repeat().take(9 * n),
        Same(lambda rows: list(itertools.islice(itertools.cycle(rows), 9 * n))),
    ),
    "concat": lambda n, w, p: (lambda d: other_rows(n, p) + d, Same(lambda rows: extra(n, p) + rows)),
    "concat with itself": lambda n, w, p: (lambda d: d + d, Same(lambda rows: rows * 2)),
    "mix": lambda n, w, p: (
        lambda d: pf.mix([d, other_rows(n, p)], [3, 1]),
        Holds(lambda old, new: is_mix(old, extra(n, p), new)),
    ),
    "zip": lambda n, w, p: (
        lambda d: d.zip(pf.RangeDataset(9 * n)).map(lambda x, i: x + i, ["x", "index"], "x"),
        Same(lambda rows: [r | {"x": r["x"] + i} for i, r in enumerate(rows[: 9 * n])]),
    ),
    "zip its own columns": lambda n, w, p: (lambda d: d.project(["x", "seq"]).zip(d.project("load")), Same(list)),
    "flat_map": lambda n, w, p: (lambda d: d.flat_map(offspring), Same(lambda rows: flat(families(rows)))),
    "flat_map of shuffles": lambda n, w, p: (
        lambda d: d.flat_map(lambda *cells: offspring(*cells).shuffle()),
        Holds(lambda old, new: is_shuffled_within(families(old), new)),
    ),
    "unbatch": lambda n, w, p: (lambda d: d.batch(n, ragged=as_lists(p)).unbatch(), Same(list)),
    "window": lambda n, w, p: (
        lambda d: restored(d.project("x").window(n % 3 + 1, n), p),
        Same(lambda rows: summed(windows(rows, n % 3 + 1, n, lambda r: 0), p)),
    ),
    "window by": lambda n, w, p: (
        lambda d: restored(d.project("x").map(lambda x: (x, x // 7), "x", ["x", "week"]).window(2, n, by="week"), p),
        Same(lambda rows: summed(windows(rows, 2, n, lambda r: r["x"] // 7), p)),
    ),
    "pack": lambda n, w, p: (
        lambda d: as_rows(d.project("seq").pack("seq", n + 1), p),
        Holds(lambda old, new: [r["seq"] for r in new] == chunked(flat(r["seq"] for r in old), n + 1)),
    ),
    "pack whole": lambda n, w, p: (
        lambda d: as_rows(d.project("seq").map(text.Truncate(8)).pack("seq", 8 + n, split=False), p),
        Holds(lambda old, new: sorted(flat(r["seq"][:8] for r in old)) == sorted(flat(r["seq"] for r in new))),
    ),
    "cache": lambda n, w, p: (lambda d: d.cache(), Same(list)),
    "prefetch": lambda n, w, p: (lambda d: d.prefetch(n), Same(list)),
    "shard": lambda n, w, p: (
        lambda d: d.take(9999).shard(2, n % 2, uneven="keep"),
        Same(lambda rows: rows[n % 2 :: 2]),
    ),
}

BATCHINGS = {
    "batch": lambda n, w, p: (
        lambda d: d.batch(n, ragged=as_lists(p)),
        Same(lambda rows: [listed(group) for group in chunked(rows, n)]),
    ),
    "collate_fn": lambda n, w, p: (
        lambda d: d.batch(
            n, collate_fn=lambda rs: {"x": [r["x"] for r in rs], "seq": [len(r["seq"]) for r in rs]}, **w
        ),
        Same(lambda rows: [listed(g) for g in chunked([{"x": r["x"], "seq": len(r["seq"])} for r in rows], n)]),
    ),
    "per_batch_map": lambda n, w, p: (
        lambda d: d.batch(
            n,
            per_batch_map=lambda seqs, _: [len(seq) for seq in seqs],
            input_columns="seq",
            ragged={"load": "list"} if p.ragged else None,
            **w,
        ),
        Same(lambda rows: [listed(group) for group in chunked(measured(rows), n)]),
    ),
    "padded_batch": lambda n, w, p: (
        lambda d: d.padded_batch(n, drop_remainder=n == 3, pad_side="left"),
        Same(lambda rows: [padded(group, p, left=True) for group in chunked(rows, n, drop=n == 3)]),
    ),
    "boundaries": lambda n, w, p: (
        lambda d: d.bucket_by_length("seq", [2, 4], [n, 2, 3]),
        Same(
            lambda rows: [
                padded(g, p) for g in when_full(rows, lambda r: min(len(r["seq"]) // 2, 2), [n, 2, 3].__getitem__)
            ]
        ),
    ),
    "pools": lambda n, w, p: (
        lambda d: d.bucket_by_length("seq", batch_size=n, pool_size=3 * n),
        Holds(lambda rows, batches: bag(batches) == bag(padded(group, p) for group in pooled(rows, n, 3 * n))),
    ),
    "token budget": lambda n, w, p: (
        lambda d: d.bucket_by_length("seq", max_tokens=50, pool_size=5 * n),
        Holds(
            lambda rows, batches: bag(unpadded(batches)) == bag(rows) and all(np.size(b["seq"]) <= 50 for b in batches)
        ),
    ),
    "shapes": lambda n, w, p: (
        lambda d: (d.map(len, "load") if p.ragged else d).bucket_by_shape("seq", n),
        Holds(
            lambda rows, batches: (
                bag(batches)
                == bag(
                    map(
                        listed,
                        when_full(measured(rows, "load") if p.ragged else rows, lambda r: len(r["seq"]), lambda _: n),
                    )
                )
            )
        ),
    ),
    "ready batches": lambda n, w, p: (
        lambda d: d.flat_map(lambda *cells: offspring(*cells).batch(n)),
        Same(lambda rows: [listed(group) for family in families(rows) for group in chunked(family, n)]),
    ),
}

AFTER_BATCHING = {
    "shuffle batches": lambda n, w, p: (lambda d: d.shuffle(3 * n), Holds(is_shuffle)),
    "shuffle batches by default": lambda n, w, p: (  # the scaled buffer may hold a single batch, and move none
        lambda d: d.shuffle(),
        Holds(lambda old, new: bag(old) == bag(new)),
    ),
    "take batches": lambda n, w, p: (lambda d: d.take(3 * n), Same(lambda batches: batches[: 3 * n])),
    "prefetch batches": lambda n, w, p: (lambda d: d.prefetch(n), Same(list)),
    "map batches": lambda n, w, p: (
        lambda d: d.map(lambda x: x + n, "x", **w),
        Same(lambda batches: [batch | {"x": [x + n for x in batch["x"]]} for batch in batches]),
    ),
    "back to rows": lambda n, w, p: (lambda d: d.unbatch(), Same(lambda batches: flat(map(unlisted, batches)))),
}

OPERATORS = ROW_OPERATORS | BATCHINGS | AFTER_BATCHING

RESHUFFLING = {"shuffle", "shuffle by default", "filter and shuffle", "flat_map of shuffles", "mix"}
RANDOM = RESHUFFLING | {"map at random", "transform at random"}
NEED_FIXED_ROWS = {"skip", "split", "cache", "window by"}  # they refuse what changes with the epoch
DRAW_ANEW = {"repeat", "repeat for ever", "concat", "concat with itself", "mix"}  # one random pass cannot predict them
