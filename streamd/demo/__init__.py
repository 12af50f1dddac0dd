"""A made-up business that feeds every kind of pipeline, with faults planted in its servers."""

from pathlib import Path

CONFIG = Path(__file__).with_name("streamd.yaml")
"""The pipelines that read the stream."""
