"""The folder of `evaluate`, `finetune` or `compare`, which never overwrites another's files."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pretrain.errors import require
from pretrain.files import read_json, remove_leftovers, write_json
from pretrain.training.run_folder import lock_folder

JOB_FORMAT = 1
_OUTPUTS = ("summary.json", "metrics.jsonl", "masks.jsonl", "results.json", "report.html", "model")


class ResultFolder:
    def __init__(self, path: str | Path, command: str) -> None:
        self.path, self._command = Path(path).expanduser(), command
        self.summary = self.path / "summary.json"
        self.metrics = self.path / "metrics.jsonl"
        self.masks = self.path / "masks.jsonl"
        self.model = self.path / "model"
        self._record = self.path / "job.json"
        self.run_id = os.urandom(6).hex()

    def claim(self, identity: dict[str, Any], until: ExitStack) -> dict[str, Any] | None:
        """Lock the folder. Returns the summary, if the job with this identity has finished."""
        self.refuse_foreign_files()
        lock_folder(self.path, until)
        remove_leftovers(self.path)
        stored = self._stored()
        if stored.get("identity") == identity and self.summary.exists():
            summary: dict[str, Any] = read_json(self.summary)
            return summary
        before = stored.get("identity", {})
        changed = [name for name in before | identity if before.get(name) != identity.get(name)]
        require(
            not (changed and self.model.exists()),
            f"{self.path} holds a model that was made with another {', '.join(changed)}. "
            "Set another run.dir.",
        )
        self.clear()
        record = {"format": JOB_FORMAT, "command": self._command, "identity": identity}
        write_json(self._record, record)
        return None

    def clear(self) -> None:
        for stale in (self.summary, self.metrics, self.masks):
            stale.unlink(missing_ok=True)

    def refuse_foreign_files(self) -> None:
        stored = self._stored()
        for name in () if stored else (*_OUTPUTS, "run.json", self._record.name):
            require(
                not (self.path / name).exists(),
                f"{self.path} has a {name} that {self._command} did not write. "
                "Set another run.dir.",
            )
        require(
            stored.get("format", 0) <= JOB_FORMAT,
            f"{self.path} was written by a newer pretrain. Upgrade it.",
        )

    def _stored(self) -> dict[str, Any]:
        """Empty unless this command wrote it."""
        try:
            stored: dict[str, Any] = read_json(self._record)
            return stored if stored["command"] == self._command else {}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}
