"""Exceptions and warnings of pipeflow's own, and the row that an exception is about."""


class WorkerError(RuntimeError):
    """A worker process died twice on one task, or raised an error that cannot leave its process.

    >>> issubclass(pf.WorkerError, RuntimeError)
    True
    """


class PipeflowWarning(UserWarning):
    """Rows were skipped or left over, or a worker was replaced.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", pf.PipeflowWarning)
    """


def blame(error: Exception, row: int) -> Exception:
    """Marks which row of the batch is at fault, for the note that the error gains."""
    if row:
        vars(error)["_row_in_batch"] = row
    return error


def blamed_row(error: BaseException) -> int:
    return int(vars(error).pop("_row_in_batch", 0))
