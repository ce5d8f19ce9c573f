"""The processes that contenders run in."""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks import HOME, ROOT, environment

LONGEST_IDLE_SECONDS = 15


class ContenderError(Exception):
    pass


class Process:
    """A running host. `ask` calls a method of its `contender.Server`."""

    def __init__(self, host, checkout):
        self.host, self.log = host, HOME / "logs" / f"{host.name}.log"
        self.log.parent.mkdir(exist_ok=True)
        onednn = {} if host.onednn is None else {"TF_ENABLE_ONEDNN_OPTS": str(int(host.onednn))}
        arguments = json.dumps([host.master, host.settings])
        with self.log.open("a") as log:
            self.child = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.contender", arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment(checkout, **onednn),
            )
        self.last_used = time.monotonic()

    def ask(self, *request):
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self.child.stdin, flush=True)
        return self.reply()

    def reply(self):
        reply = json.loads(self.child.stdout.readline() or '{"error": "the end of the process"}')
        self.last_used = time.monotonic()
        if "error" in reply:
            raise ContenderError(f"{reply['error']}; see {self.log}")
        return reply["value"]

    def ask_watching_memory(self, *request):
        """The answer, and the most resident bytes that were seen meanwhile."""
        with ThreadPoolExecutor(1) as pool:
            answer, peak = pool.submit(self.ask, *request), 0
            while True:
                peak = max(peak, self.resident_bytes())
                with contextlib.suppress(TimeoutError):
                    return answer.result(0.1), peak

    def resident_bytes(self):
        """Of the process and its descendants; mapped libraries count once."""
        root, sizes = psutil.Process(self.child.pid), []
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes.append(process.memory_info())
        return sum(size.rss - size.shared for size in sizes) + max(size.shared for size in sizes)


class Hosts:
    """The hosts that are running, by name."""

    def __init__(self, beside):
        self.beside, self.running = beside, {}
        shutil.rmtree(HOME / "logs", ignore_errors=True)

    def start(self, hosts):
        new = {host.name: host for host in hosts if host.name not in self.running}
        for name, host in new.items():
            self.running[name] = Process(host, self.beside if host.is_beside else ROOT)
        for name in new:
            # A host that did not start fails each contender that asks it.
            with contextlib.suppress(ContenderError):
                self.running[name].reply()

    def keep_workers(self):
        """For the time between two runs."""
        for process in self.running.values():
            is_idle = time.monotonic() - process.last_used > LONGEST_IDLE_SECONDS
            if is_idle and process.host.has_python_workers:
                with contextlib.suppress(ContenderError):
                    process.ask("keep_workers")

    def stop(self, names):
        children = [self.running.pop(name).child for name in set(names) & set(self.running)]
        for child in children:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
        for child in children:
            child.wait()
