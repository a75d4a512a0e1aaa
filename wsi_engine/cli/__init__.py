"""The command line."""

from wsi_engine.cli.commands import main

__all__ = ["main"]
