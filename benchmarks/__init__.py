"""tfscore against its peers and its floors. docs/performance.md has the method and the figures."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Models and data are made once, and kept here.
HOME = ROOT / "build" / "bench"
