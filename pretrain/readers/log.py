"""What one pass over a text has skipped, and what it has to say of the files."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from pretrain.errors import UserError

_MOST_NAMED, _MOST_FIELDS = 3, 30

logger = logging.getLogger(__name__)


@dataclass
class ReadingLog:
    most_bad: int = 0
    setting: str | None = None  # the one that gives `most_bad`
    bad: int = 0
    first_bad: list[str] = field(default_factory=list)
    notes: list[tuple[int, str]] = field(default_factory=list)  # each with its logging level
    unlisted_notes: int = 0
    files_by_line: int = 0  # that `data.documents=auto` has read a document a line
    unused_fields: list[str] = field(default_factory=list)

    def skip(self, reason: str) -> None:
        """Count a broken record, or raise if no more may be skipped. `reason` names its place."""
        if self.bad < self.most_bad:
            self.bad += 1
            self.first_bad += [reason][: _MOST_NAMED - len(self.first_bad)]
        elif self.most_bad:
            raise UserError(
                f"{reason} That is one broken record more than {self.setting}={self.most_bad}."
            )
        else:
            advice = f" To skip up to N such records, set {self.setting}=N."
            raise UserError(reason + advice * bool(self.setting))

    def include(self, other: "ReadingLog", renumbered: Callable[[str], str] = str) -> None:
        """Add the log of a later part of the same text."""
        named = map(renumbered, other.first_bad)
        self.first_bad += islice(named, _MOST_NAMED - len(self.first_bad))
        self.bad += other.bad
        if self.bad > self.most_bad:
            raise UserError(
                f"{renumbered(other.first_bad[-1])} There are more broken records than "
                f"{self.setting}={self.most_bad}."
            )
        for level, message in other.notes:
            self.note(message, level)
        self.unlisted_notes += other.unlisted_notes
        self.files_by_line += other.files_by_line
        self.add_unused(other.unused_fields)

    def add_unused(self, fields: Iterable[str]) -> None:
        named = dict.fromkeys(filter(str.strip, [*self.unused_fields, *fields]))
        self.unused_fields = list(named)[:_MOST_FIELDS]

    def note(self, message: str, level: int = logging.WARNING) -> None:
        if sum(level == listed for listed, _ in self.notes) < _MOST_NAMED:
            self.notes.append((level, message))
        else:
            self.unlisted_notes += 1

    def show(self, name: str) -> None:
        for level, message in self.notes:
            logger.log(level, "%s", message)
        if self.unlisted_notes:
            logger.info("The like holds in %s more places.", f"{self.unlisted_notes:,}")
        if self.bad:
            logger.warning(
                "%s broken %s of %s skipped%s:%s",
                f"{self.bad:,}",
                "record" if self.bad == 1 else "records",
                f"{name} is" if self.bad == 1 else f"{name} are",
                (", beginning with" if self.bad > len(self.first_bad) else ""),
                "".join(f"\n  {reason.partition('. ')[0]}" for reason in self.first_bad),
            )
