// The list of cards: its filters, its order and its pages.

const CARDS_PER_PAGE = 48, MOST_REASONS = 100;
const GAP = 10;  // pixels that stay free around the card that the keys act on
const FILTERS = ["habit", "change", "why", "subject", "predicate", "object", "chance", "state", "unseen"];
const EVERY_LABEL = "label";  // a choice of "change"
const section = byId("label-review"), grid = section.querySelector(".cards"), form = byId("filters"), controls = form.elements;
let listed = [], page = 0, current = -1;  // the cards that pass the filters, and the place among them of the one that the keys act on
let pickedByHand = false;  // whether the reviewer went to that card, and was not moved there by a decision
let sample = null;  // { group, size } while the list is a group's random sample

function tally(list, valueOf) {
  const counts = new Map();
  for (const one of list) counts.set(valueOf(one), (counts.get(valueOf(one)) ?? 0) + 1);
  return counts;
}

const classAt = (card, end) => review.classes[boxes.label[card[end]]];

function fillLists() {
  const valuesOf = { subject: card => classAt(card, "subject"), object: card => classAt(card, "object"), why: card => causes[card.reason] };
  for (const [name, valueOf] of Object.entries(valuesOf)) {
    const counts = tally(cards, valueOf), commonest = () => [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
    const values = name === "why" ? commonest().slice(0, MOST_REASONS) : review.classes.slice(1).sort();
    for (const value of values.filter(Boolean)) controls[name].append(element("option", { value }, `${value} (${number(counts.get(value) ?? 0)})`));
  }
}

// The values of the controls that are set, by name.
function filtersSet() {
  return Object.fromEntries(FILTERS.map(name => [name, name === "unseen" ? controls.unseen.checked : controls[name].value]).filter(([, value]) => value));
}

function setFilters(filters) {
  controls.unseen.checked = Boolean(filters.unseen);
  for (const name of FILTERS.filter(name => name !== "unseen")) {
    controls[name].selectedIndex = Math.max([...controls[name].options].findIndex(option => option.value === filters[name]), 0);
  }
}

const IN_STATE = {
  "undecided": card => chosenFor(card) === null,
  "decided": card => chosenFor(card) !== null,
  "decided with a group": card => groupOver(card.key),
  "not applied yet": card => decisions.isNew(card.key) || groupOver(card.key)?.isNew,
  "in conflict": card => decisions.rivals(card.key).length || (chosenFor(card) === null && groupDecisions.of(card.key).length),
};

// A test for cards. A group goes by what was proposed, so that it keeps its members when decisions are applied.
function passing({ habit, change, why, subject, predicate, object, chance, state, unseen }, asProposed = false) {
  const label = predicate && labelOf(predicate);
  const [kind, brought, fate] = asProposed ? ["proposedKind", "proposed", "proposedState"] : ["kind", "new", "state"];
  return card => (!label || card.old === label || card[brought] === label)
    && (!change || change === EVERY_LABEL || card[kind] === change)
    && (!habit || card.habit === Number(habit))
    && (!why || causes[card.reason] === why)
    && (!subject || classAt(card, "subject") === subject)
    && (!object || classAt(card, "object") === object)
    && (!chance || card.chance >= chance / 100)
    && (!unseen || card.unseen)
    && (!state || (state in IN_STATE ? IN_STATE[state](card) : card[fate] === state));
}

// The keys stay with `kept`, or else go to the card that follows it.
function filter(kept) {
  const filters = filtersSet(), isOfLabels = filters.change === EVERY_LABEL, byUnsure = controls.order.value === "unsure";
  const sureness = card => (card.state === "exported" && !decisions.applied(card.key) ? 0 : 2) + (card.chance ?? 1);
  const byError = (a, b) => isOfLabels ? a.oldChance - b.oldChance || a.label - b.label : a.place - b.place;
  const inOrder = (a, b) => (byUnsure && sureness(a) - sureness(b)) || byError(a, b);
  listed = sample ? sample.group.draw(sample.size) : (isOfLabels ? labelCards() : cards).filter(passing(filters)).sort(inOrder);
  const label = filters.predicate && labelOf(filters.predicate);
  for (const row of byId("moves").querySelectorAll("[data-change]")) {
    row.hidden = Boolean((label && !row.dataset.ends.split(" ").includes(String(label)))
      || (filters.change && !isOfLabels && row.dataset.change !== filters.change)
      || (filters.unseen && !("unseen" in row.dataset)));
  }
  current = !kept ? -1 : sample ? listed.indexOf(kept) : listed.findIndex(card => inOrder(card, kept) >= 0);
  showPage(Math.floor(Math.max(current, 0) / CARDS_PER_PAGE));
}

function showPage(wanted) {
  page = wanted;
  const start = page * CARDS_PER_PAGE, shown = listed.slice(start, start + CARDS_PER_PAGE), end = start + shown.length;
  grid.replaceChildren(...shown.map((card, offset) => cardElement(card, start + offset)));
  controls.shown.value = shown.length ? `${number(start + 1)} to ${number(end)} of ${number(listed.length)}` : "no cards";
  controls.previous.disabled = page === 0;
  controls.next.disabled = byId("next-page").hidden = end === listed.length;
  byId("end").hidden = Boolean(sample) || !shown.length || end < listed.length;
  showDecisions();
}

function goTo(place) {
  if (!listed[place]) return;
  if (Math.floor(place / CARDS_PER_PAGE) !== page) showPage(Math.floor(place / CARDS_PER_PAGE));
  const shown = grid.children[place % CARDS_PER_PAGE];
  shown.focus({ preventScroll: true });
  reveal(shown);
}

// Of a card that is taller than the room under the bar, the top shows, where the photo is.
function reveal(shown) {
  const { top, bottom } = shown.getBoundingClientRect();
  scrollBy(0, Math.min(top - form.offsetHeight - GAP, Math.max(bottom + GAP - innerHeight, 0)));
}
