"""Prints docs/settings.md, from the keys, defaults and comments of defaults.yaml."""

import re
from collections.abc import Iterator

from nicest.config.loader import DEFAULTS_FILE

_LINE = re.compile(r"( *)(\w+):(?: ([^# ].*?))?(?:  # (.*))?")
_OPENING = """# Settings

`python -m nicest.config.manual > docs/settings.md` writes this page from
[defaults.yaml](../nicest/config/defaults.yaml). Keys that Scene-Graph-Benchmark has too keep its defaults, and the
recipes in `configs/` set better ones. A value is converted to the type of its default, so `1e-3`, `true`, `1,2` and
`(1, 2)` all work.
"""


def _entries() -> Iterator[tuple[str, str, str, str]]:
    """The section, name, default and meaning of each key. A section's own entry has no name."""
    path: list[str] = []
    for line in DEFAULTS_FILE.read_text(encoding="utf-8").splitlines():
        if found := _LINE.fullmatch(line):
            indent, name, default, meaning = found.groups("")
            path[len(indent) // 2 :] = [] if default else [name]
            yield ".".join(path), name * bool(default), default, meaning


def manual() -> str:
    meanings, rows = {"": ""}, dict[str, list[str]]()
    for section, name, default, meaning in _entries():
        text = re.sub(r"([<>*|])", r"\\\1", meaning)
        if name:
            rows.setdefault(section, []).append(f"| `{name}` | `{default}` | {text} |\n")
        else:
            meanings[section] = f"{text[:1].upper()}{text[1:]}.\n\n" * bool(text)
    header = "| Key | Default | Meaning |\n|---|---|---|\n"
    tables = (
        f"\n## {section or 'Top level'}\n\n{meanings[section]}{header}{''.join(lines)}"
        for section, lines in rows.items()
    )
    return _OPENING + "".join(tables)


if __name__ == "__main__":
    print(manual(), end="")
