"""Every operator, beside the plain Python that it equals. Rows are {"x": int, "seq": [int, ...]}.

An operator is a function of a small number `n` and of worker options. It returns how to apply it to a dataset, and
either `Same(rows -> rows)` or `Holds((rows before, rows after) -> bool)`.
"""

import collections
import itertools

import numpy as np
from helpers import flat

import pipeflow as pf
from pipeflow import text, transforms

Same = collections.namedtuple("Same", ["model"])
Holds = collections.namedtuple("Holds", ["check"])


def row(x):
    return {"x": x, "seq": [x + 1] * (x * 7 % 6)}


def table(count, first=0):
    made = [row(x) for x in range(first, first + count)]
    return {"x": np.arange(first, first + count), "seq": [np.array(r["seq"], np.int64) for r in made]}


def bag(rows):
    return sorted(map(repr, rows))


def chunked(items, size, drop=False):
    groups = [items[start : start + size] for start in range(0, len(items), size)]
    return [group for group in groups if len(group) == size or not drop]


def padded(group, left=False):
    width = max(len(r["seq"]) for r in group)
    gaps = [[0] * (width - len(r["seq"])) for r in group]
    seqs = [gap + r["seq"] if left else r["seq"] + gap for gap, r in zip(gaps, group, strict=True)]
    return {"x": [r["x"] for r in group], "seq": seqs}


def listed(group):
    return {name: [r[name] for r in group] for name in ("x", "seq")}


def unpadded(batches):
    pairs = flat(zip(batch["x"], batch["seq"], strict=True) for batch in batches)
    return [{"x": x, "seq": [token for token in seq if token]} for x, seq in pairs]


def when_full(rows, key, size, flush_order):
    buckets, batches = collections.defaultdict(list), []
    for r in rows:
        buckets[key(r)].append(r)
        if len(buckets[key(r)]) == size(key(r)):
            batches.append(buckets.pop(key(r)))
    return batches + [buckets[name] for name in sorted(buckets) if flush_order]


def pooled(rows, size, pool):
    batches = []
    for part in chunked(rows, pool):
        whole = len(part) - len(part) % size
        batches += chunked(sorted(part[:whole], key=lambda r: len(r["seq"])), size) + chunked(part[whole:], size)
    return batches


def windows(rows, size, step, key):
    groups = [list(group) for _, group in itertools.groupby(rows, key)]
    return [group[start : start + size] for group in groups for start in range(0, len(group) - size + 1, step)]


def restored(data):
    return data.map_rows(lambda r: {"x": r["x"].sum(), "seq": r["x"] + 1})


def summed(groups):
    return [{"x": sum(r["x"] for r in group), "seq": [r["x"] + 1 for r in group]} for group in groups]


def as_rows(packed):
    return packed.map_rows(lambda r: {"x": r["segment_ids"].max(), "seq": r["seq"][r["segment_ids"] > 0]})


def fail_on(n):
    return lambda x: x + 0 // (int(x) % (n + 1))


def other_rows(n):
    return pf.NumpySlicesDataset(table(n, 500)).map(lambda x: x, "x")


def extra(n):
    return [row(x) for x in range(500, 500 + n)]


def is_mix(before, after, n):
    rest = iter(after)
    return len(after) == len(before) + n and all(r in rest for r in extra(n))


ROW_OPERATORS = {
    "map": lambda n, w: (
        lambda d: d.map(lambda x: x + n, "x", **w),
        Same(lambda rows: [r | {"x": r["x"] + n} for r in rows]),
    ),
    "map batched": lambda n, w: (
        lambda d: d.map(lambda seqs: [seq[:n] for seq in seqs], "seq", batched=True, **w),
        Same(lambda rows: [r | {"seq": r["seq"][:n]} for r in rows]),
    ),
    "map skipping": lambda n, w: (
        lambda d: d.map([transforms.TypeCast(np.int64), fail_on(n)], "x", on_error="skip", **w),
        Same(lambda rows: [r for r in rows if r["x"] % (n + 1)]),
    ),
    "map at random": lambda n, w: (
        lambda d: d.map(lambda x: x % 1000 + 1000 * pf.rng().integers(9), "x", **w),
        Holds(lambda before, after: [r["x"] % 1000 for r in before] == [r["x"] % 1000 for r in after]),
    ),
    "map_rows": lambda n, w: (
        lambda d: d.map_rows(lambda r: {"x": r["x"], "seq": r["seq"] + [n]}, as_python=True, **w),
        Same(lambda rows: [r | {"seq": r["seq"] + [n]} for r in rows]),
    ),
    "transforms": lambda n, w: (
        lambda d: d.map([text.AddToken(n), text.Truncate(4)], "seq", **w),
        Same(lambda rows: [r | {"seq": [n, *r["seq"]][:4]} for r in rows]),
    ),
    "transform at random": lambda n, w: (
        lambda d: d.map(transforms.RandomApply([text.AddToken(n, begin=False)]), "seq", **w),
        Holds(lambda old, new: all(b["seq"] in (a["seq"], [*a["seq"], n]) for a, b in zip(old, new, strict=True))),
    ),
    "filter": lambda n, w: (
        lambda d: d.filter(lambda x: x % (n + 1), "x", **w),
        Same(lambda rows: [r for r in rows if r["x"] % (n + 1)]),
    ),
    "nulls": lambda n, w: (
        lambda d: d.map(lambda x: x if x % 3 else None, "x", **w).apply(
            lambda d: d.drop_null() if n % 2 else d.fill_null({"x": 3})
        ),
        Same(lambda rows: [r if r["x"] % 3 else r | {"x": 3} for r in rows if r["x"] % 3 or not n % 2]),
    ),
    "rename and project": lambda n, w: (
        lambda d: d.rename("x", "y").project(["seq", "y"]).rename("y", "x").project(["x", "seq"]),
        Same(list),
    ),
    "shuffle": lambda n, w: (lambda d: d.shuffle(3 * n), Holds(lambda before, after: bag(before) == bag(after))),
    "take": lambda n, w: (lambda d: d.take(5 * n), Same(lambda rows: rows[: 5 * n])),
    "skip": lambda n, w: (lambda d: d.skip(n), Same(lambda rows: rows[n:])),
    "split": lambda n, w: (
        lambda d: d.split([0.7, 0.3], seed=n)[0],
        Holds(lambda before, after: not collections.Counter(bag(after)) - collections.Counter(bag(before))),
    ),
    "repeat": lambda n, w: (lambda d: d.repeat(2), Same(lambda rows: rows * 2)),
    "repeat for ever": lambda n, w: (
        lambda d: d.repeat().take(9 * n),
        Same(lambda rows: list(itertools.islice(itertools.cycle(rows), 9 * n))),
    ),
    "concat": lambda n, w: (lambda d: other_rows(n) + d, Same(lambda rows: extra(n) + rows)),
    "mix": lambda n, w: (lambda d: pf.mix([d, other_rows(n)], [3, 1]), Holds(lambda old, new: is_mix(old, new, n))),
    "zip": lambda n, w: (
        lambda d: d.zip(pf.RangeDataset(9 * n)).map(lambda x, i: x + i, ["x", "index"], "x"),
        Same(lambda rows: [r | {"x": r["x"] + i} for i, r in enumerate(rows[: 9 * n])]),
    ),
    "flat_map": lambda n, w: (
        lambda d: d.flat_map(lambda x, seq: pf.NumpySlicesDataset({"x": [x] * (x % 3), "seq": [seq] * (x % 3)})),
        Same(lambda rows: flat([r] * (r["x"] % 3) for r in rows)),
    ),
    "unbatch": lambda n, w: (lambda d: d.batch(n, ragged={"seq": "list"}).unbatch(), Same(list)),
    "window": lambda n, w: (
        lambda d: restored(d.project("x").window(n % 3 + 1, n)),
        Same(lambda rows: summed(windows(rows, n % 3 + 1, n, lambda r: 0))),
    ),
    "window by": lambda n, w: (
        lambda d: restored(d.map(lambda x, _: (x, x // 7), ["x", "seq"]).window(2, n, by="seq")),
        Same(lambda rows: summed(windows(rows, 2, n, lambda r: r["x"] // 7))),
    ),
    "pack": lambda n, w: (
        lambda d: as_rows(d.project("seq").pack("seq", n + 1)),
        Holds(lambda old, new: [r["seq"] for r in new] == chunked(flat(r["seq"] for r in old), n + 1)),
    ),
    "pack whole": lambda n, w: (
        lambda d: as_rows(d.project("seq").map(text.Truncate(8)).pack("seq", 8 + n, split=False)),
        Holds(lambda old, new: sorted(flat(r["seq"][:8] for r in old)) == sorted(flat(r["seq"] for r in new))),
    ),
    "cache": lambda n, w: (lambda d: d.cache(), Same(list)),
    "prefetch": lambda n, w: (lambda d: d.prefetch(n), Same(list)),
    "shard": lambda n, w: (lambda d: d.take(9999).shard(2, n % 2, uneven="keep"), Same(lambda rows: rows[n % 2 :: 2])),
}

RANDOM = {"shuffle", "mix", "map at random", "transform at random"}
NEED_FIXED_ROWS = {"skip", "split", "cache", "window by"}  # they refuse what changes with the epoch
DRAW_ANEW = {"repeat", "repeat for ever", "concat"}  # so after a random step, one pass does not predict them

BATCHINGS = {
    "batch": lambda n, w: (
        lambda d: d.batch(n, ragged={"seq": "list"}),
        Same(lambda rows: [listed(group) for group in chunked(rows, n)]),
    ),
    "collate_fn": lambda n, w: (
        lambda d: d.batch(
            n, collate_fn=lambda rs: {"x": [r["x"] for r in rs], "seq": [len(r["seq"]) for r in rs]}, **w
        ),
        Same(lambda rows: [listed([r | {"seq": len(r["seq"])} for r in group]) for group in chunked(rows, n)]),
    ),
    "per_batch_map": lambda n, w: (
        lambda d: d.batch(n, per_batch_map=lambda seqs, _: [len(seq) for seq in seqs], input_columns="seq", **w),
        Same(lambda rows: [listed([r | {"seq": len(r["seq"])} for r in group]) for group in chunked(rows, n)]),
    ),
    "padded_batch": lambda n, w: (
        lambda d: d.padded_batch(n, drop_remainder=n == 3, pad_side="left"),
        Same(lambda rows: [padded(group, left=True) for group in chunked(rows, n, drop=n == 3)]),
    ),
    "boundaries": lambda n, w: (
        lambda d: d.bucket_by_length("seq", [2, 4], [n, 2, 3]),
        Same(
            lambda rows: [
                padded(g) for g in when_full(rows, lambda r: min(len(r["seq"]) // 2, 2), [n, 2, 3].__getitem__, True)
            ]
        ),
    ),
    "pools": lambda n, w: (
        lambda d: d.bucket_by_length("seq", batch_size=n, pool_size=3 * n),
        Holds(lambda rows, batches: bag(batches) == bag(padded(group) for group in pooled(rows, n, 3 * n))),
    ),
    "token budget": lambda n, w: (
        lambda d: d.bucket_by_length("seq", max_tokens=50, pool_size=5 * n),
        Holds(
            lambda rows, batches: bag(unpadded(batches)) == bag(rows) and all(np.size(b["seq"]) <= 50 for b in batches)
        ),
    ),
    "shapes": lambda n, w: (
        lambda d: d.bucket_by_shape("seq", n),
        Holds(
            lambda rows, batches: (
                bag(batches) == bag(map(listed, when_full(rows, lambda r: len(r["seq"]), lambda _: n, True)))
            )
        ),
    ),
}
