"""One file for each workload, which must import with NumPy alone.

It has a `GOAL`, a `prepare(folder)` that writes its input, and one function for each system that can run it. That
function takes the folder and returns `epoch`, a callable that gives one pass of (ids, values) batches.
"""

import pkgutil


def names():
    return [module.name for module in pkgutil.iter_modules(__path__)]
