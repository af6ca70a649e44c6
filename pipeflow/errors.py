"""Exceptions and warnings of pipeflow's own."""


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
