"""Prepares the workloads that are named."""

import sys

from benchmarks.workloads import WORKLOADS

for name in sys.argv[1:]:
    WORKLOADS[name].prepare()
