"""Worker processes on this machine. A job that crashes or hangs takes only its own worker with it.

`worker_main.py` is the other end. The two exchange pickled messages over the worker's standard input and output.
Unlike `multiprocessing`, this never imports the user's script again, so a script needs no `__main__` guard.
"""

import contextlib
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import psutil

from ...base import platform
from .executors import WAITING, Executor, Interrupted, Job, JobLost, OnProgress

T = TypeVar("T")

IDLE_EXIT_S = 30.0
"""A worker that has had no job for this long exits, which frees the memory of its models."""
BETWEEN_JOBS_S = 2.0
"""An idle worker keeps its share of the cores for this long. Its next job is usually about to come."""
TICK_S = 0.5
"""How often a silent worker is looked at."""
STARTUP_CPU_S = 120.0
"""What a job may compute in silence on top of its deadline, to load its models."""


class WorkerDied(JobLost):
    """The process ended in the middle of a job."""


class WorkerPool(Executor):
    """Workers start when a job needs one, and keep their models loaded from job to job."""

    def __init__(self, size: int, deadline_s: float, gpus: Sequence[str] = (), low_priority: bool = False) -> None:
        """`gpus` are values for `CUDA_VISIBLE_DEVICES`, which the workers share. `Watchdog` explains the deadline."""
        self._size = size
        self._deadline_s = deadline_s
        self._gpus = gpus
        self._low_priority = low_priority
        self._threads = ThreadPoolExecutor(size)
        self._lock = threading.Lock()
        self._busy: set[Worker] = set()
        self._idle: dict[Worker, threading.Timer] = {}
        self._is_closed = False

    @property
    def workers(self) -> int:
        return self._size

    def submit(self, job: Job[T], on_progress: OnProgress) -> Future[T]:
        return self._threads.submit(self._run_with_retry, job, on_progress)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            workers = [*self._busy, *self._idle]
            self._idle.clear()
        for worker in workers:
            worker.kill()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run_with_retry(self, job: Job[T], on_progress: OnProgress) -> T:
        """A worker can die for reasons other than its job, such as a `kill`. The second goes on from saved pieces."""
        with contextlib.suppress(WorkerDied):
            return self._run(job, on_progress)
        return self._run(job, on_progress)

    def _run(self, job: Job[T], on_progress: OnProgress) -> T:
        worker = self._take_worker()
        try:
            result = worker.run(job, on_progress, self._deadline_s, self._threads_per_job)
        except BaseException:
            worker.kill()  # It may hold a stuck thread, or be in the middle of a message.
            with self._lock:
                self._busy.remove(worker)
            raise
        self._let_idle(worker)
        return result

    def _take_worker(self) -> "Worker":
        with self._lock:
            if self._is_closed:
                raise Interrupted
            if self._idle:
                worker, timer = self._idle.popitem()
                timer.cancel()
            else:
                workers_on = Counter(worker.gpu for worker in self._busy)
                gpu = min(self._gpus, key=lambda gpu: workers_on[gpu], default=None)
                worker = Worker(gpu, self._low_priority)
            self._busy.add(worker)
            return worker

    def _let_idle(self, worker: "Worker") -> None:
        timer = threading.Timer(IDLE_EXIT_S, self._retire, [worker])
        timer.daemon = True
        with self._lock:
            self._busy.remove(worker)
            self._idle[worker] = timer
            worker.idle_since = time.monotonic()
        timer.start()

    def _retire(self, worker: "Worker") -> None:
        with self._lock:
            is_still_idle = self._idle.pop(worker, None) is not None
        if is_still_idle:
            worker.kill()

    def _threads_per_job(self) -> int:
        """The running jobs share the cores, so the last long file gets them all."""
        with self._lock:
            between_jobs = [worker for worker in self._idle if time.monotonic() - worker.idle_since < BETWEEN_JOBS_S]
            sharing = len(self._busy) + len(between_jobs)
        return platform.threads_set_by_user() or max(1, platform.core_count() // max(1, sharing))


class Worker:
    """One worker process."""

    def __init__(self, gpu: str | None, low_priority: bool) -> None:
        self.gpu = gpu
        self.idle_since = 0.0
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        if gpu is not None:
            environment["CUDA_VISIBLE_DEVICES"] = gpu
        # With our `sys.path`, the worker can unpickle whatever we can import. Priority is lowered before threads start.
        program = f"import sys; sys.path[:] = {[str(folder) for folder in sys.path]!r}\n"
        if low_priority:
            program += f"import {platform.__name__} as platform; platform.lower_priority()\n"
        program += f"from {__package__}.worker_main import main; main({os.getpid()})"
        self._process = platform.start_in_own_group(
            [sys.executable, "-P", "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        self._pid: int | None = None
        self._messages: queue.Queue[tuple[str, Any]] = queue.Queue()
        threading.Thread(target=self._read_messages, daemon=True).start()

    def run(self, job: Job[T], on_progress: OnProgress, deadline_s: float, threads: Callable[[], int]) -> T:
        """`threads` is asked, before each step of the job, how many threads the worker may use."""
        if self._pid is None:
            self._pid = self._wait_for_start()
        self._send((threads(), job))
        watchdog: Watchdog | None = Watchdog(self._pid, deadline_s, threads())
        while True:
            try:
                kind, content = self._messages.get(timeout=TICK_S)
            except queue.Empty:
                if watchdog and watchdog.tick_finds_hang():
                    raise JobLost(f"made no progress for {deadline_s:g} s (video.deadline_s)") from None
                continue
            match kind:
                case "result":
                    return content
                case "error":
                    raise content
                case "ended":
                    raise WorkerDied(_describe_exit(content))
                case "progress":
                    watchdog = None if WAITING in content else Watchdog(self._pid, deadline_s, threads())
                    try:
                        on_progress(*content)
                        self._send(threads())
                    except Interrupted:
                        self._send(None)

    def kill(self) -> None:
        self._process.kill()
        # A process that waits for a dead network share may not end until the share is back.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)

    def _wait_for_start(self) -> int:
        """The interpreter's process id. On Windows, the process that we started is only its launcher."""
        kind, content = self._messages.get()
        if kind == "started":
            return content
        if content < 0:
            raise WorkerDied(_describe_exit(content))
        raise RuntimeError(f"a worker process could not start: it {_describe_exit(content)}")

    def _send(self, message: Any) -> None:
        assert self._process.stdin
        data = pickle.dumps(message)
        with contextlib.suppress(OSError, ValueError):  # It has ended, which `_read_messages` reports.
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _read_messages(self) -> None:
        assert self._process.stdin and self._process.stdout
        try:
            while True:
                kind, content = pickle.load(self._process.stdout)
                if kind == "log":
                    name, level, text = content
                    logging.getLogger(name).log(level, "%s", text)
                else:
                    self._messages.put((kind, content))
        except (EOFError, pickle.UnpicklingError):
            self._messages.put(("ended", self._process.wait()))
        except Exception as error:  # Such as a result whose class cannot be imported here.
            self._messages.put(("error", error))
        finally:
            self._process.stdout.close()
            with contextlib.suppress(OSError):
                self._process.stdin.close()


class Watchdog:
    """Tells a hung job from a slow one, by the CPU time that its process and its children have used since it reported.

    A job is hung when it has been blocked for `deadline_s`, or has computed for many times as long. So a download,
    a busy machine or a laptop's sleep does not count.
    """

    def __init__(self, pid: int, deadline_s: float, threads: int) -> None:
        self._pid = pid
        self._deadline_s = deadline_s
        self._most_cpu_s = threads * (5 * deadline_s + STARTUP_CPU_S)
        self._first_cpu_s: float | None = None
        self._cpu_s_when_active = 0.0
        self._blocked_s = 0.0

    def tick_finds_hang(self) -> bool:
        try:
            worker = psutil.Process(self._pid)
            all_times = [process.cpu_times() for process in (worker, *worker.children(recursive=True))]
        except psutil.Error:  # One has just ended.
            return False
        cpu_s = sum(times.user + times.system for times in all_times)
        if self._first_cpu_s is None:
            self._first_cpu_s = cpu_s
        # A blocked process still wakes now and then, but uses far less than a thousandth of a core.
        # The sum falls when a child ends.
        if abs(cpu_s - self._cpu_s_when_active) > self._deadline_s / 1000:
            self._cpu_s_when_active = cpu_s
            self._blocked_s = 0.0
        else:
            self._blocked_s += TICK_S
        return self._blocked_s >= self._deadline_s or cpu_s - self._first_cpu_s > self._most_cpu_s


def _describe_exit(status: int) -> str:
    if status < 0:
        return f"ended with signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}"
