"""Rewrite the tables in docs/configuration.md from the settings' declarations."""

from pathlib import Path

from pretrain.cli.help import REFERENCE_BEGINS, reference

page = Path(__file__).resolve().parent.parent / "docs/configuration.md"
introduction = page.read_text("utf-8").partition(REFERENCE_BEGINS)[0]
page.write_text(introduction + REFERENCE_BEGINS + reference(), "utf-8")
