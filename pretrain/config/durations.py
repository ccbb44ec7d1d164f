"""Times as users type them, such as `1h30m`."""

import re

from pretrain.errors import require

MOST_SECONDS = 10**9
_SECONDS = {
    "d(ays?)?": 86_400,
    "h(ours?|rs?)?": 3600,
    "m(inutes?|ins?)?": 60,
    "s(econds?|ecs?)?": 1,
}


def seconds_in(time: str, setting: str = "train.max_time") -> float:
    amounts = (rf"(?:(?P<in{n}>\d*\.?\d+) ?{unit} ?)?" for unit, n in _SECONDS.items())
    match = re.fullmatch("".join(amounts), time.strip().lower()) if len(time) < 100 else None
    seconds = sum(n * float(match[f"in{n}"] or 0) for n in _SECONDS.values()) if match else 0
    require(
        0.001 <= seconds <= MOST_SECONDS,
        f"{setting} is {time[:80]!r}; give a time with its unit, like 40s, 10m, 2h or 1h30m, "
        f"of at most {MOST_SECONDS:,} seconds.",
    )
    return seconds
