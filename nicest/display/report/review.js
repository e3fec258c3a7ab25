// The review's controls and keys, and what the page says of the decisions so far.

const MOST_NAMED = 100;
const groupSteps = [];  // for undoing: each group that was decided, and how many single decisions came before it

function showDecisions() {
  [...grid.children].forEach((shown, offset) => {
    const card = listed[page * CARDS_PER_PAGE + offset], chosen = chosenFor(card);
    const decision = chosen === null ? null : decisionOf(...card.about, chosen).decision;
    if (decision) shown.dataset.decision = decision;
    else delete shown.dataset.decision;
    shown.querySelector(".fate").textContent = fate(card, chosen);
    shown.querySelector(".standing").replaceChildren(...standing(card, chosen));
    for (const action of shown.querySelectorAll(".actions button:not([name=undo])")) action.ariaPressed = action.name === decision && !groupOver(card.key);
  });
  const count = decisions.all.length, fresh = decisions.newKeys.length, conflicts = decisions.keysInConflict;
  const { inForce, undone } = groupDecisions, unseen = sum(inForce.map(unseenIn));
  controls.decided.value = `${number(count)} decided${count > fresh ? `: ${number(count - fresh)} applied, ${number(fresh)} new` : ""}`
    + (inForce.length ? `, and ${number(unseen)} with their groups` : "");
  controls.download.disabled = !count && !inForce.length && !undone.length;
  controls.clear.disabled = !fresh && !conflicts.length && !undone.length && !inForce.some(group => group.isNew);
  byId("conflicts").replaceChildren(...conflicts.length ? aboutConflicts(conflicts) : []);
  const strays = decisions.strays.length + groupDecisions.strays.length;
  byId("strays").hidden = !strays;
  byId("strays").firstChild.textContent = `This browser holds ${counting(strays, "decision")} from another version of this data, which still fit.`;
  // What they show lies above the cards, which must not move under the pointer.
  const { top } = grid.getBoundingClientRect();
  showGroups();
  showTrust();
  if (grid.contains(document.activeElement)) scrollBy(0, grid.getBoundingClientRect().top - top);
}

// This run may propose nothing for some.
function aboutConflicts(keys) {
  const cardless = keys.filter(key => !cardsByKey().has(key));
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
    const { fitting, groups, rivals, misfits } = readFile(text);
    const conflicts = decisions.add(fitting, rivals, source);
    groups.forEach(group => groupDecisions.add(group));
    groupSteps.length = 0;
    const what = counting(fitting.length - conflicts, "decision") + (groups.length ? ` and ${counting(groups.length, "group")}` : "");
    notify([
      `Loaded ${what} from ${source}${conflicts ? `, and ${number(conflicts)} in conflict` : ""}.`,
      ...review.whole ? [] : ["This data set is too large for the page to check them against. clean_labels names any that do not fit."],
      ...misfits.length ? [`Left out for not fitting the data: ${counting(misfits.length, "decision")}.`] : [],
      ...misfits.slice(0, MOST_NAMED),
    ].join("\n"));
  } catch (error) {
    notify(`${source} was not loaded: ${error.message}.`);
  }
  filter(listed[current]);
}

function showConflicts() {
  sample = null;
  setFilters({ state: "in conflict" });
  filter();
  goTo(0);
}

// Keys and controls

// After the last card the keys leave the cards, so that one key too many decides nothing.
function onward(next = current + 1) {
  if (listed[next]) {
    goTo(next);
  } else {
    if (!sample) goTo(listed.length - 1);
    current = listed.length;
    if (sample) toNextStep();
    else byId("end").focus();
  }
  pickedByHand = false;
}

const nextUndecided = () => listed.findIndex((card, place) => place > current && chosenFor(card) === null);

// A later round has decided cards among the open ones, and a run of keys must not overrule them.
// A reviewer who changes a decision is going through the decided cards, so then none is skipped.
const onwardFrom = card => chosenFor(card) === null ? () => onward(nextUndecided()) : () => onward();

// A decision moves on to the next card, whose own decision is not the one meant.
function undoLast() {
  const picked = pickedByHand && listed[current] && decisions.get(listed[current].key) && listed[current];
  if (!picked && groupSteps.at(-1)?.after >= decisions.steps) return undoGroup(groupSteps.at(-1).group);
  const key = picked ? picked.key : decisions.lastKey;
  if (!key) return;
  const card = listed.find(one => one.key === key);
  undo(card ?? cardsByKey().get(key) ?? { key });
  if (card) goTo(listed.indexOf(card));
  else notify("The last decision is undone. Its card is not among those listed.");
  pickedByHand = false;
}

const MOVES = {
  j: () => goTo(current >= 0 && !grid.contains(document.activeElement) ? current : current + 1),
  k: () => goTo(Math.max(current - 1, 0)),
  n: () => goTo(nextUndecided()),
  b: () => section.classList.toggle("bare"),
};
const ONCE_A_PRESS = {
  g: () => sample ? checkNextGroup() : controls.check.click(),
  m: () => sample && controls.more.click(),
  escape: () => sample && leaveSample(),
  u: undoLast,
};
const ON_A_CARD = {
  a: (card, moveOn) => { accept(card); moveOn(); },
  r: (card, moveOn) => { reject(card); moveOn(); },
  l: relabel,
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
  } else if (key in ONCE_A_PRESS && !event.repeat) {
    ONCE_A_PRESS[key]();
  } else if (sample && event.shiftKey && ["a", "r"].includes(key)) {
    controls[key === "a" ? "acceptRest" : "rejectRest"].click();
  } else if (key in ON_A_CARD && !event.repeat) {
    event.preventDefault();
    // A key decides only the card that has the frame around it.
    if (grid.contains(document.activeElement)) ON_A_CARD[key](listed[current], onwardFrom(listed[current]));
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
controls.next.onclick = byId("next-page").onclick = () => goTo((page + 1) * CARDS_PER_PAGE);
controls.download.onclick = () => decisions.download(groupDecisions.inForce);
controls.load.onclick = () => controls.file.click();
controls.file.onchange = async () => {
  const [file] = controls.file.files;
  if (file) load(file.name, await file.text());
  controls.file.value = "";
};
byId("strays").lastChild.onclick = () => load("this browser", fileText(decisions.strays, groupDecisions.strays, []));
controls.clear.onclick = () => {
  if (!confirm(`Forget the ${counting(decisions.newKeys.length, "decision")} not applied yet, and any new groups and conflicts?`)) return;
  decisions.clear();
  groupDecisions.clear();
  groupSteps.length = 0;
  showDecisions();
};
byId("large").onclick = () => byId("large").close();
addEventListener("storage", () => { decisions.restore(); groupDecisions.restore(); showDecisions(); });

// A reload keeps the filters and the place.

const PLACE = `nicest review ${location.pathname}`;

function rememberPlace() {
  const place = Math.min(Math.max(current, page * CARDS_PER_PAGE), listed.length - 1);
  const { top, bottom } = grid.getBoundingClientRect(), atCards = current >= 0 && top < innerHeight && bottom > 0;
  const list = { filters: filtersSet(), order: controls.order.value, drawn: sample && { filters: sample.group.filters, size: sample.size } };
  history.scrollRestoration = atCards ? "manual" : "auto";
  sessionStorage.setItem(PLACE, JSON.stringify({ ...list, applied: review.applied.length, key: listed[place]?.key, atCards, pastEnd: current > place }));
}

// Applied decisions have sorted the cards anew, so the review goes on at the first that is undecided.
function startRound() {
  filter();
  const first = listed.find(card => chosenFor(card) === null);
  if (review.applied.length && first) filter(first);
}

function returnToPlace({ filters, order, drawn, applied, key, atCards, pastEnd }) {
  setFilters(filters);
  controls.order.value = order;
  if (applied !== review.applied.length) return startRound();
  sample = drawn && { group: groupOf(drawn.filters), size: drawn.size };
  filter(key && (filters.change === EVERY_LABEL ? labelCards() : cards).find(card => card.key === key));
  if (atCards) goTo(current);
  if (atCards && pastEnd && current === listed.length - 1) onward();
}

fillLists();
form.hidden = false;
byId("loading").remove();
startRound();
try {
  const left = JSON.parse(sessionStorage.getItem(PLACE));
  if (left) returnToPlace(left);
  addEventListener("pagehide", rememberPlace);
} catch {}  // a browser without storage starts at the first card
