"""Each benchmark's scores, from plain text and numbers. Nothing here needs torch."""

from typing import Any

Figures = dict[str, Any]
"""Scores by name, in percent or times 100, and under `by_type` the same for each kind of example."""
