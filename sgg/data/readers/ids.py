"""The ids of images, boxes and categories, which files write as numbers or as text."""

from unicodedata import normalize

Id = int | str


def as_id(value: object) -> Id:
    """12, 12.0, "12" and "12.0" are one id. Any other text is an id as it stands."""
    if type(value) is int:
        return value
    text = str(value).strip()
    whole = text.removesuffix(".0")
    return int(whole) if whole.removeprefix("-").isdecimal() else text


def key_of(value: object) -> Id:
    """An id or a name, however the system spells its accents."""
    return as_id(normalize("NFC", value) if isinstance(value, str) else value)
