"""The record in a job's folder: its whole settings, and fingerprints of the files that it read."""

from dataclasses import dataclass, field
from typing import Any, Self

from pretrain.runs.sweeps import new_run_id
from pretrain.settings import Role, Settings, values_of

RECORD_FORMAT = 2
UNKNOWN = "unknown"  # the value of a fingerprint that was not taken, and so is not compared
TRAINING_TEXT, VALIDATION_TEXT = "the training text", "the validation text"
GIVEN_VOCABULARY = "the given tokenizer's vocabulary"
# The tokens follow from the files and the settings. If they alone differ, the reader has changed.
TOKENS = "the tokens"


def model_fingerprint_name(setting: str) -> str:
    if setting.startswith("model."):
        return f"the starting model ({setting})"
    return f"the model in {setting}"


@dataclass(frozen=True)
class Record:
    command: str
    settings: dict[str, Any]  # by dotted key
    fingerprints: dict[str, Any]
    id: str = field(default_factory=new_run_id)
    format: int = RECORD_FORMAT
    # The last two fields are not stored.
    fixed: tuple[str, ...] = ()  # the settings in which a stored job must agree with this one
    notice: str | None = None  # what the user should hear when the job goes on

    @classmethod
    def of(cls, command: str, settings: Settings, fingerprints: dict[str, Any]) -> Self:
        stored = values_of(settings, Role.RESULT, Role.LOCATION, Role.ADJUSTABLE)
        return cls(command, stored, fingerprints, fixed=tuple(values_of(settings, Role.RESULT)))

    @property
    def identity(self) -> dict[str, Any]:
        """The settings and fingerprints that make it this job and no other."""
        return {key: self.settings[key] for key in self.fixed} | self.fingerprints

    def as_json(self) -> dict[str, Any]:
        stored = {
            name: getattr(self, name) for name in ("command", "id", "settings", "fingerprints")
        }
        return {"format": RECORD_FORMAT, **stored}

    def changed_settings(self, stored: "Record") -> list[str]:
        """Describe each setting in which this job contradicts a stored one."""
        then, now = stored.settings, self.settings
        return [
            f"{key} was {then[key]} and is now {now[key]}"
            for key in self.fixed
            if key in then and then[key] != now[key]
        ]

    def differences(self, stored: "Record") -> list[str]:
        """Describe everything that makes this another job than a stored one."""
        then, now = stored.fingerprints, self.fingerprints
        return self.changed_settings(stored) + [
            f"{name} has changed"
            for name in then | now
            if name != TOKENS and then.get(name) not in (UNKNOWN, now.get(name))
        ]
