"""The program of a worker process: it runs the jobs that `workers.py` sends it, one at a time.

It ends by itself only when its parent does. `WorkerPool`, in `workers.py`, kills a worker that is idle or hung.
"""

import contextlib
import logging
import os
import pickle
import sys
import threading
import traceback
from typing import Any

import psutil

from ...base.imports import collect_garbage_seldom
from .executors import Interrupted


class Parent:
    """The pipes to the process that started us. Whatever a library prints goes to standard error instead."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        self._sending = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, kind: str, content: Any) -> None:
        data = pickle.dumps((kind, content))
        with self._sending:
            try:
                self._output.write(data)
                self._output.flush()
            except OSError:
                os._exit(0)

    def receive(self) -> Any:
        try:
            return pickle.load(self._input)
        except EOFError:
            os._exit(0)

    def report_progress(self, *progress: Any) -> None:
        """The answer is the number of threads to go on with, or None to stop."""
        self.send("progress", progress)
        threads = self.receive()
        if threads is None:
            raise Interrupted
        _use_threads(threads)


class LogToParent(logging.Handler):
    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        self._parent.send("log", (record.name, record.levelno, record.getMessage()))


def main(parent_pid: int) -> None:
    collect_garbage_seldom()
    parent = Parent()
    threading.Thread(target=_exit_when_parent_dies, args=[parent_pid], daemon=True).start()
    log = logging.getLogger("mamba_vmr")
    log.handlers = [LogToParent(parent)]
    log.propagate = False
    log.setLevel(logging.INFO)

    parent.send("started", os.getpid())
    while True:
        try:
            threads, job = parent.receive()
            _use_threads(threads)
            parent.send("result", job.run(parent.report_progress))
        except BaseException as error:
            parent.send("error", _sendable(error))


def _exit_when_parent_dies(parent_pid: int) -> None:
    """A job that is stuck would never notice that its pipes have closed."""
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(parent_pid).wait()
    os._exit(0)


def _use_threads(count: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(count)  # PyTorch reads this when it is imported.
    torch = sys.modules.get("torch")
    if torch and torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _sendable(error: BaseException) -> BaseException:
    """The error with its traceback as a note, since pickling drops the traceback itself."""
    where = "In a worker process:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # Its class needs other arguments than those that it stores.
        error = RuntimeError(repr(error))
    error.add_note(where)
    return error
