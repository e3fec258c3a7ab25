// The review's cards, filters and keys. cards.py makes the data in `review`.

const KINDS = ["mined", "corrected", "dropped", "doubted"];
const STATES = ["exported", "held back", "rejected"];
const CARDS_PER_PAGE = 48, MOST_NAMED = 100;
const GAP = 10;  // pixels that stay free around the card that the keys act on
const byId = id => document.getElementById(id);
const section = byId("label-review"), grid = section.querySelector(".cards"), form = byId("filters"), controls = form.elements;
const number = count => count.toLocaleString("en");
const counting = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = chance => chance < 0.005 ? "under 1%" : chance >= 0.995 ? "over 99%" : `${Math.round(100 * chance)}%`;

function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

const decisions = new Decisions(notify);
const cards = review.cards.map(values => {
  const card = Object.fromEntries(review.columns.map((name, column) => [name, values[column]]));
  card.kind = KINDS[card.kind];
  card.state = STATES[card.state];
  card.image = review.images[card.image];
  const repeated = card.labels.filter(([predicate]) => predicate === card.old).length > 1;
  card.about = [card.relation, card.image.id, ...card.ends, repeated, card.old, card.proposed];
  card.key = keyOf(decisionOf(...card.about, card.old));
  card.ends = card.ends.map(([, label, box, closeUp]) => ({ name: review.classes[label], box, closeUp }));
  return card;
});
const cardAt = new Map(cards.map(card => [card.place, card])), cardsByKey = new Map(cards.map(card => [card.key, card]));
let listed = [], page = 0, current = -1;  // the cards that pass the filters, and the place among them of the one that the keys act on
let pickedByHand = false;  // whether the reviewer went to that card, and was not moved there by a decision

// One card

const chosenFor = card => decisions.get(card.key) ? chosenIn(decisions.get(card.key)) : null;
const outcome = (card, chosen) => nameOf(chosen) ?? (card.old ? "no label" : "to add nothing");
const unseenMark = () => element("mark", {}, "never in training");
const bold = text => element("b", {}, text);
const chanceNote = chance => chance !== null && element("small", { class: "chance" }, `(${percent(chance)} likely)`);
const endName = (card, end) => element("span", { class: ROLES[end] }, card.ends[end].name);
const pairView = (card, frame, pixels) => view(card.image, frame, card.ends.map(end => end.box), card.ends.map(end => end.name), pixels);

function sentence(card) {
  const old = card.old && element("s", {}, nameOf(card.old));
  return [endName(card, 0), " ", old, " ", card.proposed && bold(nameOf(card.proposed)), " ", endName(card, 1)];
}

function whatAPersonSaid(card) {
  const described = ([predicate, said]) => {
    if (said === undefined) return nameOf(predicate);
    return `${nameOf(predicate)} (an earlier cleaning's, ${said === null ? "not a person's" : `in place of ${said}`})`;
  };
  const labels = card.labels.map(described);
  if (!card.old) return [labels.join(", ") || "nothing about this pair"];
  const others = labels.length > 1 && element("div", {}, `and also ${labels.slice(1).join(", ")}`);
  return [labels[0], " ", chanceNote(card.oldChance), others];
}

function whatIsProposed(card) {
  const action = card.proposed ? [card.old ? "change to " : "add ", bold(nameOf(card.proposed))]
    : [card.chance === null ? "drop the label, or choose a better one" : "drop the label"];
  return [...action, " ", chanceNote(card.chance), " ", card.unseen && card.new === card.proposed && unseenMark()];
}

function why(card) {
  const evidence = card.evidence.flatMap((value, place) => value === null ? [] : `${review.evidence[place]} ${value}`);
  return [review.reasons[card.reason], evidence.length && element("small", {}, ` (${evidence.join(", ")})`)];
}

// Whether the export will have the card's proposal, once the decisions are applied.
function willBeMade(card) {
  const opposes = one => one && chosenFor(one) !== null && chosenFor(one) !== one.proposed;
  return chosenFor(card) === null ? card.state === "exported" && !opposes(cardAt.get(card.partner)) : !opposes(card);
}

function fate(card, chosen) {
  if (chosen === null && "awaitsJudge" in section.dataset) return "Left to the judge, unless you decide";
  if (chosen === null) return willBeMade(card) ? "Exported, unless you reject it" : "Held back, unless you accept it";
  if (chosen === card.old) return card.old ? `Rejected: it stays ${nameOf(chosen)}` : "Rejected: nothing is added";
  const result = chosen ? `it becomes ${nameOf(chosen)}` : "the label is dropped";
  return `${chosen === card.proposed ? "Accepted" : "Relabelled"}: ${result}`;
}

// Lines that say whether its decision is applied, and what speaks against it.
function standing(card, chosen) {
  const note = (...words) => element("small", {}, ...words), warning = (...words) => element("p", { class: "warning" }, ...words);
  const applied = decisions.applied(card.key), partner = cardAt.get(card.partner), lines = [];
  if (decisions.isNew(card.key)) lines.push(note("Not applied yet.", applied && ` This export chose ${outcome(card, chosenIn(applied))}.`));
  else if (applied) lines.push(note("Applied in this export. ", card.unseen && card.new !== card.proposed && unseenMark()));
  if (chosen !== card.old && card.labels.some(([predicate]) => predicate === chosen)) lines.push(note("The pair has that label already, and keeps one."));
  if (card.partner !== null) {
    const isLopsided = partner && willBeMade(card) && !willBeMade(partner) && chosenFor(partner) === null;
    const result = card.old ? "dropped and not turned round" : "there both ways round";
    lines.push(isLopsided ? warning(`Half of a swap. Until you accept the other half, the label is ${result}.`) : note("Half of a swap."));
  }
  for (const { entry, source } of decisions.rivals(card.key)) {
    const take = element("button", { onclick: () => decide(card, chosenIn(entry)) }, "Take that");
    const keep = chosen !== null && element("button", { onclick: () => decide(card, chosen) }, "Keep this");
    lines.push(warning(`Conflict: ${source} chose `, bold(outcome(card, chosenIn(entry))), ". ", take, " ", keep));
  }
  return lines;
}

function cardElement(card, place) {
  const figure = (picture, ...caption) => element("figure", {}, picture, element("figcaption", {}, ...caption));
  const zoomable = (frame, pixels, enlarged) => Object.assign(pairView(card, frame, pixels), { onclick: () => showLarge(card, enlarged) });
  const closeUps = card.ends.flatMap((end, role) => {
    return end.closeUp && patchesOf(card.image).length ? figure(zoomable(end.closeUp, 160, end.closeUp), endName(card, role)) : [];
  });
  const voters = card.voters.map(([predicate, frame, boxes, image]) => {
    return figure(frame && view(image, frame, boxes, [], 110), `voted ${nameOf(predicate)}`);
  });
  const facts = { "A person said": whatAPersonSaid(card), "Proposed": whatIsProposed(card), "Why": why(card) };
  const buttons = { Accept: accept, Reject: reject, Relabel: relabel, Undo: undo };

  const made = element(
    "article", { class: "card", tabindex: -1, "data-change": card.kind, "data-relation": card.relation },
    zoomable(card.window, 340, wholeFrame(card.image)),
    card.image.file && !patchesOf(card.image).length && element("button", { onclick: readPhotos }, "The page had no room for this photo. Read photos from disk"),
    closeUps.length && element("div", { class: "close-ups" }, ...closeUps),
    element("h4", {}, ...sentence(card)),
    element("dl", {}, ...Object.entries(facts).flatMap(([term, fact]) => [element("dt", {}, term), element("dd", {}, ...fact)])),
    voters.length && element("div", { class: "voters" }, ...voters),
    element("p", {}, element("small", {}, `${card.kind}, relation ${card.relation} in image ${card.image.id}`)),
    element("p", { class: "fate" }),
    element("div", { class: "standing" }),
    element("div", { class: "actions" }, ...Object.entries(buttons).map(([name, act]) => element("button", { name: name.toLowerCase(), onclick: () => act(card) }, name))),
  );
  made.addEventListener("focusin", () => {
    if (current !== place) pickedByHand = true;
    current = place;
  });
  return made;
}

// Deciding

function decide(card, chosen) {
  // A button in `standing` is drawn anew, and the keys must not lose the card with it.
  document.activeElement.closest(".standing")?.closest(".card").focus({ preventScroll: true });
  notify("");
  decisions.decide(card.key, decisionOf(...card.about, chosen));
  showDecisions();
}
const accept = card => decide(card, card.proposed);
const reject = card => decide(card, card.old);

function undo({ key }) {
  if (!decisions.undo(key) && decisions.applied(key)) notify("That decision is applied already. To change it, make another.");
  showDecisions();
}

// A decision moves on to the next card, whose own decision is not the one meant.
function undoLast() {
  const picked = pickedByHand && listed[current];
  const key = picked && decisions.get(picked.key) ? picked.key : decisions.lastKey, card = cardsByKey.get(key);
  if (!key) return;
  undo({ key });
  if (listed.includes(card)) goTo(listed.indexOf(card));
  else notify("The last decision is undone. Its card is not among those listed.");
  pickedByHand = false;
}

function relabel(card, afterwards = () => {}) {
  const dialog = byId("relabel"), input = dialog.querySelector("input"), list = dialog.querySelector(".choices");
  const textOf = label => nameOf(label) ?? "(no relation)";
  const commonestFirst = [...review.predicates.keys()].slice(1).sort((a, b) => review.labelCounts[b] - review.labelCounts[a]);
  let marked = -1;
  const mark = place => {
    marked = Math.min(place, list.children.length - 1);
    [...list.children].forEach((choice, other) => choice.classList.toggle("current", other === marked));
    list.children[marked]?.scrollIntoView({ block: "nearest" });
  };
  const choose = label => {
    dialog.close();
    decide(card, label);
    afterwards();
  };
  input.oninput = () => {
    const typed = input.value.trim().toLowerCase(), lower = label => textOf(label).toLowerCase();
    const fit = label => (lower(label) === typed) + lower(label).startsWith(typed);
    const found = [0, ...commonestFirst].filter(label => lower(label).includes(typed)).sort((a, b) => fit(b) - fit(a));
    list.replaceChildren(...found.map(label => element("button", { tabindex: -1, onclick: () => choose(label) }, textOf(label))));
    mark(typed ? 0 : -1);
  };
  input.onkeydown = event => {
    const act = {
      ArrowDown: () => mark(marked + 1),
      ArrowUp: () => mark(Math.max(marked - 1, 0)),
      Enter: () => list.children[marked]?.click(),
      Escape: () => dialog.close(),
    }[event.key];
    if (!act || event.isComposing) return;
    event.preventDefault();
    act();
  };
  dialog.querySelector("p").replaceChildren(pairView(card, card.window, 340), endName(card, 0), " … ", endName(card, 1));
  input.value = "";
  input.oninput();
  dialog.showModal();
  input.focus();
}

function showDecisions() {
  [...grid.children].forEach((shown, offset) => {
    const card = listed[page * CARDS_PER_PAGE + offset], chosen = chosenFor(card);
    const decision = chosen === null ? null : decisionOf(...card.about, chosen).decision;
    if (decision) shown.dataset.decision = decision;
    else delete shown.dataset.decision;
    shown.querySelector(".fate").textContent = fate(card, chosen);
    shown.querySelector(".standing").replaceChildren(...standing(card, chosen));
    for (const button of shown.querySelectorAll(".actions button:not([name=undo])")) button.ariaPressed = button.name === decision;
  });
  const count = decisions.all.length, fresh = decisions.newKeys.length, conflicts = decisions.keysInConflict;
  controls.decided.value = `${number(count)} decided${count > fresh ? `: ${number(count - fresh)} applied, ${number(fresh)} new` : ""}`;
  controls.download.disabled = !count;
  controls.clear.disabled = !fresh && !conflicts.length;
  byId("conflicts").replaceChildren(...conflicts.length ? aboutConflicts(conflicts) : []);
  const strays = decisions.strays.length;
  byId("strays").hidden = !strays;
  byId("strays").firstChild.textContent = `This browser holds ${counting(strays, "decision")} from another version of this data, which still fit.`;
}

// A page that shows a sample may have no card for some.
function aboutConflicts(keys) {
  const button = (text, onclick) => element("button", { type: "button", onclick }, text);
  const cardless = keys.filter(key => !cardsByKey.has(key));
  const settle = entryOf => () => {
    for (const key of cardless) decisions.decide(key, entryOf(key));
    showDecisions();
  };
  const keep = settle(key => decisions.get(key) ?? decisions.rivals(key)[0].entry), take = settle(key => decisions.rivals(key)[0].entry);
  return [
    `Decisions disagree on ${counting(keys.length, "proposal")}. Both sides are kept. `, button("Show the conflicts", showConflicts),
    ...cardless.length ? [` For the ${number(cardless.length)} with no card here: `, button("Keep these", keep), " ", button("Take the others", take)] : [],
  ];
}

function load(source, text) {
  try {
    const { fitting, rivals, misfits } = readFile(text);
    const conflicts = decisions.add(fitting, rivals, source);
    notify([
      `Loaded ${counting(fitting.length - conflicts, "decision")} from ${source}${conflicts ? `, and ${number(conflicts)} in conflict` : ""}.`,
      ...review.index ? [] : ["This data set is too large for the page to check them against. clean_labels names any that do not fit."],
      ...misfits.length ? [`Left out for not fitting the data: ${counting(misfits.length, "decision")}.`] : [],
      ...misfits.slice(0, MOST_NAMED),
    ].join("\n"));
  } catch (error) {
    notify(`${source} was not loaded: ${error.message}.`);
  }
  filter(listed[current]);
}

// The list of cards

// The keys stay with `kept`, or else go to the card that follows it.
function filter(kept) {
  const { order, change, predicate, state, unseen } = controls;
  const label = Number(predicate.selectedOptions[0].dataset.label ?? 0);
  const states = card => [
    card.state,
    decisions.get(card.key) ? "decided" : "undecided",
    decisions.isNew(card.key) && "not applied yet",
    decisions.rivals(card.key).length && "in conflict",
  ];
  listed = cards.filter(card => (!label || card.old === label || card.new === label)
    && (!change.value || card.kind === change.value)
    && (!state.value || states(card).includes(state.value))
    && (!unseen.checked || card.unseen));
  const sureness = card => (card.state === "exported" && !decisions.applied(card.key) ? 0 : 2) + (card.chance ?? 1);
  const inOrder = (a, b) => (order.value === "unsure" && sureness(a) - sureness(b)) || a.place - b.place;
  listed.sort(inOrder);
  for (const row of byId("moves").querySelectorAll("[data-change]")) {
    row.hidden = Boolean((label && !row.dataset.ends.split(" ").includes(String(label)))
      || (change.value && row.dataset.change !== change.value)
      || (unseen.checked && !("unseen" in row.dataset)));
  }
  current = kept ? listed.findIndex(card => inOrder(card, kept) >= 0) : -1;
  showPage(Math.floor(Math.max(current, 0) / CARDS_PER_PAGE));
}

function showConflicts() {
  form.reset();
  controls.state.value = "in conflict";
  filter();
  goTo(0);
}

function showPage(wanted) {
  page = wanted;
  const start = page * CARDS_PER_PAGE, shown = listed.slice(start, start + CARDS_PER_PAGE), end = start + shown.length;
  grid.replaceChildren(...shown.map((card, offset) => cardElement(card, start + offset)));
  controls.shown.value = shown.length ? `${number(start + 1)} to ${number(end)} of ${number(listed.length)}` : "no cards";
  controls.previous.disabled = page === 0;
  controls.next.disabled = byId("more").hidden = end === listed.length;
  byId("end").hidden = !shown.length || end < listed.length;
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

function readPhotos() {
  photosFromDisk = true;
  showPage(page);
  goTo(current);
}

function showLarge(card, frame) {
  byId("large").replaceChildren(pairView(card, frame, 800), element("p", {}, ...sentence(card)));
  byId("large").showModal();
}

// Keys and controls

// After the last card the keys leave the cards, so that one key too many decides nothing.
function onward() {
  if (listed[current + 1]) {
    goTo(current + 1);
  } else {
    current = listed.length;
    byId("end").focus();
  }
  pickedByHand = false;
}

const MOVES = {
  j: () => goTo(current + 1),
  k: () => goTo(Math.max(current - 1, 0)),
  n: () => goTo(listed.findIndex((card, place) => place > current && chosenFor(card) === null)),
  b: () => section.classList.toggle("bare"),
};
const ON_A_CARD = {
  a: card => { accept(card); onward(); },
  r: card => { reject(card); onward(); },
  l: card => relabel(card, onward),
  z: card => showLarge(card, wholeFrame(card.image)),
};

document.addEventListener("keydown", event => {
  const key = event.key?.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("#relabel[open], #viewer[open]") || event.target.matches("select")) return;
  if (byId("large").open) {
    if (key === "b") MOVES.b();
    if (key === "z") byId("large").close();
  } else if (key in MOVES) {
    MOVES[key]();
  } else if (key === "u" && !event.repeat) {
    undoLast();
  } else if (key in ON_A_CARD && !event.repeat) {
    event.preventDefault();
    // A key decides only the card that has the frame around it.
    if (grid.contains(document.activeElement)) ON_A_CARD[key](listed[current]);
    else goTo(Math.max(current, 0));
  }
});

let byPointer = false;  // arrow keys change a list at each step, and must not lose it
form.addEventListener("pointerdown", () => byPointer = true);
form.addEventListener("keydown", () => byPointer = false);
form.onsubmit = event => event.preventDefault();
form.onchange = event => {
  if (event.target === controls.file) return;
  filter();
  if (byPointer) goTo(0);
  else if (listed.length) reveal(grid.firstChild);
};
controls.previous.onclick = () => goTo((page - 1) * CARDS_PER_PAGE);
controls.next.onclick = byId("more").onclick = () => goTo((page + 1) * CARDS_PER_PAGE);
controls.download.onclick = () => decisions.download();
controls.load.onclick = () => controls.file.click();
controls.file.onchange = async () => {
  const [file] = controls.file.files;
  if (file) load(file.name, await file.text());
  controls.file.value = "";
};
byId("strays").lastChild.onclick = () => load("this browser", JSON.stringify({ format: review.format, decisions: decisions.strays }));
controls.clear.onclick = () => {
  if (confirm(`Forget the ${counting(decisions.newKeys.length, "decision")} not applied yet, and any conflicts?`)) decisions.clear();
  showDecisions();
};
byId("large").onclick = () => byId("large").close();
addEventListener("storage", () => { decisions.restore(); showDecisions(); });

// A reload keeps the filters and the place.

const PLACE = `nicest place ${location.pathname}`, LISTS = ["order", "change", "predicate", "state"];

function rememberPlace() {
  const place = Math.min(Math.max(current, page * CARDS_PER_PAGE), listed.length - 1);
  const { top, bottom } = grid.getBoundingClientRect(), atCards = current >= 0 && top < innerHeight && bottom > 0;
  const lists = LISTS.map(name => controls[name].value);
  history.scrollRestoration = atCards ? "manual" : "auto";
  sessionStorage.setItem(PLACE, JSON.stringify({ lists, unseen: controls.unseen.checked, key: listed[place]?.key, atCards, pastEnd: current > place }));
}

function returnToPlace({ lists, unseen, key, atCards, pastEnd }) {
  LISTS.forEach((name, place) => {
    controls[name].selectedIndex = Math.max([...controls[name].options].findIndex(option => option.value === lists[place]), 0);
  });
  controls.unseen.checked = unseen;
  filter(cardsByKey.get(key));
  if (atCards) goTo(current);
  if (atCards && pastEnd && current === listed.length - 1) onward();
}

filter();
try {
  const left = JSON.parse(sessionStorage.getItem(PLACE));
  if (left) returnToPlace(left);
  addEventListener("pagehide", rememberPlace);
} catch {}  // a browser without storage starts at the first card
