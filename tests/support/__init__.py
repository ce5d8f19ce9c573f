"""What the end-to-end tests share. The fixtures are in conftest.py."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
