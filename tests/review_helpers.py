"""What a reviewer does on the page, and sees there."""

from helpers import read


def shown_relations(page):
    """On every page of cards."""
    relations = []
    while True:
        relations += page.locator(".card").evaluate_all("cards => cards.map(card => +card.dataset.relation)")
        if page.is_disabled("[name=next]"):
            return relations
        page.click("[name=next]")


def download(page, path):
    with page.expect_download() as started:
        page.click("text=Download decisions")
    started.value.save_as(path)
    return path


def load(page, path):
    """What the page says of the file."""
    page.evaluate("document.getElementById('notice').textContent = ''")
    page.set_input_files("[name=file]", path)
    return page.locator("#notice", has_text=path.name).inner_text()


def card_of(page, line):
    return page.locator(f".card[data-relation='{line['relation']}']")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shown_decisions(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.decision ?? null)")


def focused(page):
    return page.evaluate("+document.activeElement.dataset.relation || document.activeElement.name || null")


def words_of(file, key="decisions"):
    return {int(entry["relation"]): entry["decision"] for entry in read(file)[key]}
