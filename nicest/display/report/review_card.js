// One card: what it shows, and deciding on it.

const byId = id => document.getElementById(id);
const button = (text, onclick, more) => element("button", { type: "button", onclick, ...more }, text);
const number = count => count.toLocaleString("en");
const counting = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = chance => chance < 0.005 ? "under 1%" : chance >= 0.995 ? "over 99%" : `${Math.round(100 * chance)}%`;

function notify(text) {
  Object.assign(byId("notice"), { textContent: text, hidden: !text });
}

const outcome = (card, chosen) => nameOf(chosen) ?? (card.old ? "no label" : "to add nothing");
const unseenMark = () => element("mark", {}, "never in training");
const isWholeSwap = card => Boolean(sample && card.partner);  // a sample shows both halves on the card of the drop
const bold = text => element("b", {}, text);
const chanceNote = chance => chance !== null && element("small", { class: "chance" }, `(${percent(chance)} likely)`);
const endName = (card, end) => element("span", { class: ROLES[end] }, card.ends[end].name);
const pairView = (card, frame, pixels) => view(card.image, frame, card.ends.map(end => end.box), card.ends.map(end => end.name), pixels);

function sentence(card) {
  const old = card.old && element(card.isDoubt ? "span" : "s", {}, nameOf(card.old));
  return [endName(card, 0), " ", old, " ", card.proposed && bold(nameOf(card.proposed)), " ", endName(card, 1)];
}

function whatAPersonSaid(card) {
  const described = ([predicate, said]) => {
    if (said === undefined) return nameOf(predicate);
    return `${nameOf(predicate)} (an earlier cleaning's, ${said === null ? "not a person's" : `in place of ${said}`})`;
  };
  const words = card.labels.map(described);
  if (!card.old) return [words.join(", ") || "nothing about this pair"];
  const counted = [...tally(words.slice(1), word => word)].map(([word, count]) => count > 1 ? `${word} (${count} times)` : word);
  const others = counted.length && element("div", {}, `and also ${counted.join(", ")}`);
  return [words[0], " ", chanceNote(card.oldChance), others];
}

function whatIsProposed(card) {
  if (card.isDoubt) return ["nothing. Drop the label (A), keep it (R) or relabel it (L)"];
  if (isWholeSwap(card)) return ["turn it round: ", endName(card, 1), " ", bold(nameOf(card.old)), " ", endName(card, 0), " ", chanceNote(card.partner.chance)];
  const action = card.proposed ? [card.old ? "change to " : "add ", bold(nameOf(card.proposed))] : ["drop the label"];
  return [...action, " ", chanceNote(card.chance), " ", card.unseen && card.new === card.proposed && unseenMark()];
}

function why(card) {
  const figures = card.evidence.join(", ");
  return [review.reasons[card.reason] ?? "the judge does not doubt this label", figures && element("small", {}, ` (${figures})`)];
}

// Whether the export will have the card's proposal, once the decisions are applied.
function willBeMade(card) {
  const opposes = one => one && chosenFor(one) !== null && chosenFor(one) !== one.proposed;
  const isUndone = groupDecisions.undone.some(group => group.entries.has(card.key)), inDispute = groupDecisions.of(card.key).length;
  if (chosenFor(card) === null) return (isUndone ? card.proposedState : card.state) === "exported" && !inDispute && !opposes(card.partner);
  return !opposes(card) && !(groupOver(card.key) && opposes(card.partner));
}

function fate(card, chosen) {
  if (chosen === null && "awaitsJudge" in section.dataset) return "Left to the judge, unless you decide";
  if (chosen === null && card.isDoubt) return "It stays, unless you drop it";
  if (chosen === null) return willBeMade(card) ? "Exported, unless you reject it" : "Held back, unless you accept it";
  const how = groupOver(card.key) ? " with its group, unseen" : "";
  if (chosen === card.old) return card.old ? `${card.isDoubt ? "Kept" : "Rejected"}${how}: it stays ${nameOf(chosen)}` : `Rejected${how}: nothing is added`;
  if (how && !willBeMade(card)) return "Left as it was, as you turned down the other half";
  const brought = card.old ? `it becomes ${nameOf(chosen)}` : `${nameOf(chosen)} is added`;
  const result = chosen ? brought : isWholeSwap(card) && willBeMade(card.partner) ? "it is turned round" : "the label is dropped";
  return `${chosen === card.proposed ? "Accepted" : "Relabelled"}${how}: ${result}`;
}

// Lines that say whether its decision is applied, and what speaks against it.
function standing(card, chosen) {
  const note = (...words) => element("small", {}, ...words), warning = (...words) => element("p", { class: "warning" }, ...words);
  const applied = decisions.applied(card.key), { partner } = card, group = groupOver(card.key), lines = [];
  if (decisions.isNew(card.key)) lines.push(note("Not applied yet.", applied && ` This export chose ${outcome(card, chosenIn(applied))}.`));
  else if (applied) lines.push(note("Applied in this export. ", card.unseen && card.new !== card.proposed && unseenMark()));
  else if (group) lines.push(note(`The group is ${group.name}. `, group.isNew ? "Not applied yet." : "Applied in this export."));
  else if (groupDecisions.of(card.key).length) lines.push(warning("Its groups disagree, so it is held back until you decide."));
  if (chosen !== card.old && card.labels.some(([predicate]) => predicate === chosen)) lines.push(note("The pair has that label already, and keeps one."));
  if (partner && !isWholeSwap(card)) {
    const isLopsided = willBeMade(card) && !willBeMade(partner) && chosenFor(partner) === null;
    const result = card.old ? "dropped and not turned round" : "there both ways round";
    lines.push(isLopsided ? warning(`Half of a swap. Until you accept the other half, the label is ${result}.`) : note("Half of a swap."));
  }
  for (const { entry, source } of decisions.rivals(card.key)) {
    const take = button("Take that", () => decide(card, chosenIn(entry)));
    const keep = chosen !== null && button("Keep this", () => decide(card, chosen));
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
  const words = { accept: card.isDoubt ? "Drop" : "Accept", reject: card.isDoubt ? "Keep" : "Reject", relabel: "Relabel", undo: "Undo" };
  const buttons = Object.entries({ accept, reject, relabel, undo }).map(([name, act]) => button(words[name], () => act(card), { name }));
  const lacksPhoto = card.image.file && !photosFromDisk && (!card.image.patches || card.place === null);

  const made = element(
    "article", { class: "card", tabindex: -1, "data-change": card.kind, "data-relation": card.relation },
    zoomable(card.window, 340, wholeFrame(card.image)),
    lacksPhoto && button("The page had no room for this photo. Read photos from disk", readPhotos),
    closeUps.length && element("div", { class: "close-ups" }, ...closeUps),
    element("h4", {}, ...sentence(card)),
    element("dl", {}, ...Object.entries(facts).flatMap(([term, fact]) => [element("dt", {}, term), element("dd", {}, ...fact)])),
    voters.length && element("div", { class: "voters" }, ...voters),
    element("p", {}, element("small", {}, `${card.kind}, relation ${card.relation} in image ${card.image.id}`)),
    element("p", { class: "fate" }),
    element("div", { class: "standing" }),
    element("div", { class: "actions" }, ...buttons),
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
  if (isWholeSwap(card)) decisions.decide(card.partner.key, decisionOf(...card.partner.about, chosen ? 0 : card.old));
  const drawn_from = sample?.group.tag ?? decisions.get(card.key)?.drawn_from;
  decisions.decide(card.key, { ...decisionOf(...card.about, chosen), drawn_from });
  showDecisions();
}
const accept = card => decide(card, card.proposed);
const reject = card => decide(card, card.old);

function undo({ key, partner }) {
  const isWhole = partner && decisions.get(key)?.drawn_from;
  if (decisions.undo(key)) isWhole && decisions.undo(partner.key);
  else if (decisions.applied(key)) notify("That decision is applied already. To change it, make another.");
  else if (groupOver(key)) notify("That was decided with its group. Decide on this card to overrule it, or undo the group under “What has been checked”.");
  showDecisions();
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

function readPhotos() {
  photosFromDisk = true;
  showPage(page);
  goTo(current);
}

function showLarge(card, frame) {
  byId("large").replaceChildren(pairView(card, frame, 800), element("p", {}, ...sentence(card)));
  byId("large").showModal();
}
