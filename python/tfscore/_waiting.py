"""Waits for a job in the driver's JVM: shows its progress, and stops it on Ctrl-C."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def can_redraw() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def wait_for(job: Any) -> None:
    """Returns when a `BackgroundJob` has ended. Any exception here, such as Ctrl-C's, ends it."""

    def step() -> tuple[bool, str]:
        return job.awaitBriefly(), job.takeProgress()

    def show(progress: str) -> None:
        if progress and sys.stderr is not None:
            print(progress, end="", file=sys.stderr, flush=True)

    try:
        # A signal that arrives during a call of Py4J's would break this thread's connection.
        with ThreadPoolExecutor(1) as caller:
            has_ended = False
            while not has_ended:
                has_ended, progress = caller.submit(step).result()
                show(progress)
    except BaseException:
        job.cancel()
        show(job.takeProgress())
        raise
