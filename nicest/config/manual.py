"""Prints docs/settings.md from the schema."""

import json
import math
import re
from collections import defaultdict

from nicest.config.loader import discover_parts
from sgg.config.schema import SCHEMA, Setting

_OPENING = """# Settings

`python -m nicest.config.manual > docs/settings.md` writes this page from the schema:
[settings.py](../nicest/config/settings.py) and the settings that each [part](extending.md) declares. The recipes in
`configs/` set better values than many of these defaults, which are Scene-Graph-Benchmark's. A value is converted to the
type of its default, so `1e-3`, `true`, `1,2` and `(1, 2)` all work.

"Read by" names the work that is [done again](training.md#stages-and-the-cache) when the value changes.
"Running" changes no result. For "data", the cache goes by the images, labels or files that the value leads to.
"Its part" is all the work that uses the part which declares the setting.
"""
_HEADER = "| Key | Default | Values | Meaning | Read by |\n|---|---|---|---|---|\n"


def manual() -> str:
    discover_parts()
    rows: dict[str, list[str]] = defaultdict(list)
    for key, setting in SCHEMA.items():
        section, _, name = key.rpartition(".")
        meaning = re.sub(r"([<>*|])", r"\\\1", setting.help)
        works = ", ".join(str(work.name).lower().replace("_", " ") for work in setting.read_by)
        rows[section].append(
            f"| `{name}` | `{json.dumps(setting.default)}` | {_values(setting)} | {meaning} | {works} |\n"
        )
    tables = (f"\n## {section or 'Top level'}\n\n{_HEADER}{''.join(rows[section])}" for section in sorted(rows))
    return _OPENING + "".join(tables)


def _values(setting: Setting) -> str:
    if callable(setting.choices):
        return ", ".join([*(f"`{name}`" for name in setting.choices()), "a plug-in"])
    if setting.choices:
        return ", ".join(f"`{name}`" for name in setting.choices)
    least, most = setting.within
    if least == -math.inf:
        return ""
    span = f"from {least:g}" if most == math.inf else f"{least:g} to {most:g}"
    return f"{span}, or -1" if setting.or_minus_one else span


if __name__ == "__main__":
    print(manual(), end="")
