"""Opens pages in Chromium, for data whose names are markup and formulas."""

from contextlib import contextmanager

from helpers import copy_of, editing

ODD = ["<b>x</b>", "$a_b$", "=1+1", '"></script><script>alert(1)</script>', "$\\frac{$"]


def with_odd_names(scenes, folder):
    data = copy_of(scenes, folder)
    for split in ("train", "val", "test"):
        with editing(data, split) as document:
            for section in ("categories", "rel_categories"):
                for entry, name in zip(document[section], ODD, strict=False):
                    entry["name"] = name
    return data


def ready(page):
    """The review unpacks its cards after the page has loaded."""
    page.wait_for_selector("#loading", state="detached")


def reload(page):
    page.reload()
    ready(page)


@contextmanager
def opened(chromium, path, may_read=".html"):
    """In a new profile, 1,024 pixels wide. It fails if the page logs anything, alerts or asks for another file."""
    with chromium.new_context(viewport={"width": 1024, "height": 768}) as context:
        page, events = context.new_page(), []
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: request.url.endswith((path.name, may_read)) or events.append(request.url))
        page.goto(path.as_uri())
        ready(page)
        yield page
    assert events == []
