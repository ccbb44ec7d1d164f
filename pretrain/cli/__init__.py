"""The command line."""

from pretrain.cli.main import main

__all__ = ["main"]
