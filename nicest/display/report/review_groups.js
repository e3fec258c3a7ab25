// Deciding in groups: a random sample of the cards that pass some filters, what it implies, and a decision on the rest.

const SAMPLE = 20, MORE = 10, LARGEST_ADVISED = 50;  // cards
const GOOD_ENOUGH = 0.8;  // accepting is advised if the interval starts here or higher
const PROMISING = 0.9;  // with this share right, more cards may well bring it there
const LEADS_SHOWN = 5, PARTS_SHOWN = 4;
const NOUNS = { mined: "additions", corrected: "corrections", dropped: "drops", doubted: "doubted labels" };
const sum = numbers => numbers.reduce((total, one) => total + one, 0);
const sameGroup = (one, other) => one?.name === other.name && one.size === other.size;
const isOpen = card => [card, card.partner].every(half => !half || (!decisions.get(half.key) && !groupDecisions.of(half.key).length));

// What the `entries` of a random sample imply: the share that is right, and Wilson's 95% interval.
function precision(entries) {
  const checked = entries.length, right = entries.filter(entry => entry.decision === "accept").length, z = 1.96;
  const centre = right + z * z / 2, reach = z * Math.sqrt(right * (checked - right) / checked + z * z / 4), total = checked + z * z;
  return { checked, right, share: right / checked, low: (centre - reach) / total, high: (centre + reach) / total };
}

const intervalText = ({ low, high }) => `${Math.floor(100 * Math.max(low, 0))}% to ${Math.min(Math.ceil(100 * high), 100)}%`;

function groupName({ habit, change, why, subject, predicate, object, chance, state, unseen }) {
  const ends = [subject && `subject “${subject}”`, object && `object “${object}”`].filter(Boolean).join(" and ");
  return [
    state?.replace(" ", "-"), NOUNS[change] ?? "changes", predicate && `of “${predicate}”`, ends && `with ${ends}`,
    habit && `under habit ${habit}`, chance && `at least ${chance}% likely`, unseen && "never in training", why && `(${why})`,
  ].filter(Boolean).join(" ");
}

const leadOf = group => sent.leads.findIndex(lead => groupName(lead.filters) === group.tag.name);

// Murmur3's last step: a number that looks random, and is the same after a reload.
function scrambled(value) {
  value = Math.imul(value ^ value >>> 16, 0x85ebca6b);
  value = Math.imul(value ^ value >>> 13, 0xc2b2ae35);
  return (value ^ value >>> 16) >>> 0;
}

class Group {
  constructor(filters) {
    const passes = passing(filters, true);
    this.filters = filters;
    this.members = cards.filter(card => passes(card) && card.canJoinAGroup);
    this.tag = { name: groupName(filters), size: this.members.length };
  }

  get open() { return this.members.filter(isOpen); }

  get checked() { return decisions.all.filter(entry => sameGroup(entry.drawn_from, this.tag)); }

  // The cards that were drawn before, and undecided ones at random, to make `size`.
  // A card that the reviewer picked is never among them. Each group has its own lots, or one's sample would skew another's.
  draw(size) {
    const salt = [...this.tag.name].reduce((hash, letter) => scrambled(hash + letter.codePointAt(0)), this.tag.size);
    // A lead was drawn among the cards that the export leaves undecided. An undone group adds to those.
    const first = (!groupDecisions.undone.length && sent.leads[leadOf(this)]?.drawn) || [];
    const lots = new Map(first.map((place, turn) => [place, turn - first.length]));
    const byLot = list => list.map(card => [lots.get(card.place) ?? scrambled(salt + scrambled(card.place)), card]).sort((a, b) => a[0] - b[0]).map(([, card]) => card);
    const drawn = this.members.filter(card => sameGroup(decisions.get(card.key)?.drawn_from, this.tag));
    return byLot([...drawn, ...byLot(this.open).slice(0, Math.max(size - drawn.length, 0))]);
  }

  // The largest narrower groups, but for those in which the sample found too many wrong.
  get parts() {
    const { open, filters } = this, checked = this.checked.map(entry => [cardsByKey().get(keyOf(entry)), entry]).filter(([card]) => card);
    const valuesOf = {
      subject: card => classAt(card, "subject"), object: card => classAt(card, "object"),
      predicate: card => nameOf(card.proposed || card.old), chance: card => card.chance >= 0.7 && "70",
    };
    return Object.entries(valuesOf).filter(([name]) => !filters[name])
      .flatMap(([name, valueOf]) => [...tally(open, valueOf)].filter(([value, count]) => value && count > SAMPLE && count < open.length)
        .filter(([value]) => !(precision(checked.filter(([card]) => valueOf(card) === value).map(([, entry]) => entry)).share < PROMISING))
        .map(([value, count]) => ({ filters: { ...filters, [name]: value }, count })))
      .sort((a, b) => b.count - a.count).slice(0, PARTS_SHOWN);
  }
}

const knownGroups = new Map();

function groupOf(filters) {
  const text = JSON.stringify(FILTERS.map(name => filters[name]));
  if (!knownGroups.has(text)) knownGroups.set(text, new Group(filters));
  return knownGroups.get(text);
}

// The first leads that nobody has finished checking, starting at the lead `from` and coming round.
function openLeads(count, from = 0) {
  const found = [];
  for (const { filters } of [...sent.leads.slice(from), ...sent.leads.slice(0, from)]) {
    const group = groupOf(filters);
    if (group !== sample?.group && group.checked.length < SAMPLE && group.open.length) found.push(group);
    if (found.length === count) break;
  }
  return found;
}

// The group of the cards that are listed, if they can be one: what was decided is no part of a group's filters.
function filteredGroup() {
  const { state, ...others } = filtersSet(), filters = ["exported", "held back"].includes(state) ? { ...others, state } : others;
  const canBeOne = Object.keys(filters).length && filters.change !== EVERY_LABEL && (!state || filters.state || state === "undecided");
  return canBeOne ? groupOf(filters) : null;
}

// Checking a sample

let nextLead = 0;  // so that a lead that is skipped does not come straight back

function check(group) {
  notify("");
  nextLead = leadOf(group) + 1 || nextLead;
  sample = { group, size: Math.max(SAMPLE, Math.ceil(group.checked.length / MORE) * MORE) };
  filter();
  toNextStep();
}

function checkNextGroup() {
  const [group] = openLeads(1, nextLead);
  if (group) check(group);
  else notify("No other group stands out. To make your own, go back to all cards and set their filters.");
}

function drawMore() {
  sample.size += MORE;
  filter();
  toNextStep();
}

function leaveSample() {
  sample = null;
  filter();
  goTo(0);
}

// To the sample's first undecided card, or else to the button that is advised.
function toNextStep() {
  const place = listed.findIndex(card => chosenFor(card) === null);
  pickedByHand = false;
  if (place >= 0) return goTo(place);
  current = listed.length;
  (form.querySelector(".advised") ?? controls.leave).focus();
}

const restOfSample = () => sample.group.open.filter(card => !listed.includes(card));

function decideRest(decision) {
  const halves = restOfSample().flatMap(card => card.partner ? [card, card.partner] : [card]);
  const group = groupIn({ ...sample.group.tag, decision }, halves.map(card => decisionOf(...card.about, decision === "accept" ? card.proposed : card.old)));
  groupDecisions.add(group);
  groupSteps.push({ group, after: decisions.steps });
  showDecisions();
  toNextStep();
}

function undoGroup(group) {
  groupDecisions.undo(group);
  groupSteps.splice(0, Infinity, ...groupSteps.filter(step => groupId(step.group) !== groupId(group)));
  notify(`The decision on the other ${group.name} is undone.`);
  showDecisions();
  if (sample) toNextStep();
}

// Words for the reviewer, and the name of the button that is advised.
function advice({ checked, share, low, high }, waiting, rest, decided) {
  if (decided) return [`The other ${number(restOf(decided))} are ${decided.decision}ed with their group, and marked as unseen.`, "nextGroup"];
  const doubts = listed.some(card => card.isDoubt) ? " Where nothing is proposed, to accept is to drop the label." : "";
  if (waiting) return [`Accept each card whose proposal is right, and reject the others: ${number(waiting)} to go.${doubts}`];
  if (!rest) return ["Every card of this group is decided.", "nextGroup"];
  if (low >= GOOD_ENOUGH) return [`That is good enough to accept the rest.${doubts}`, "acceptRest"];
  if (share >= PROMISING && checked < LARGEST_ADVISED) return [`Draw more, to be sure of at least ${percent(GOOD_ENOUGH)}.`, "more"];
  if (high < 0.5) return ["Most are wrong, so reject the rest.", "rejectRest"];
  const exported = sample.group.open.some(willBeMade) ? " Those that are exported stay so, unless you reject them." : "";
  return [`Too many may be wrong to accept them unseen. Check a narrower group, or go on to the next.${exported}`, "nextGroup"];
}

function showSample() {
  const { group } = sample, found = precision(group.checked), rest = restOfSample().length;
  const waiting = listed.filter(card => chosenFor(card) === null).length, decided = groupDecisions.inForce.find(one => sameGroup(one, group.tag));
  const [words, advised] = advice(found, waiting, rest, decided);
  const result = found.checked ? [bold(`${found.right} of ${found.checked} right`), `, so probably ${intervalText(found)} of the rest. `] : [];
  byId("sampled").replaceChildren(`A random sample of ${number(listed.length)} from the ${number(group.tag.size)} `, bold(group.tag.name));
  byId("advice").replaceChildren(...result, words);
  const [band, mark] = byId("interval").children;
  byId("interval").hidden = !found.checked;
  Object.assign(band.style, { left: `${100 * found.low}%`, right: `${100 - 100 * found.high}%` });
  mark.style.left = `${100 * found.share}%`;

  for (const [name, verb] of [["acceptRest", "Accept"], ["rejectRest", "Reject"]]) {
    controls[name].replaceChildren(`${verb} the other ${number(rest)} `, element("kbd", {}, `Shift ${verb[0]}`));
    controls[name].disabled = !rest || waiting > 0;  // a sample whose hard cards were skipped would flatter its group
  }
  for (const name of ["acceptRest", "rejectRest", "more"]) controls[name].hidden = !rest;
  controls.undoRest.hidden = !decided;
  controls.undoRest.onclick = () => undoGroup(decided);
  for (const one of byId("sampling").querySelectorAll("button")) one.classList.toggle("advised", one.name === advised);
  const parts = rest && advised === "nextGroup" ? group.parts : [];
  const partButton = ({ filters, count }) => button(`${groupName(filters)} (${number(count)})`, () => check(groupOf(filters)));
  byId("narrower").replaceChildren(...parts.length ? ["Narrower:", ...parts.map(partButton)] : []);
}

function showGroups() {
  const leads = openLeads(LEADS_SHOWN), own = filteredGroup(), count = own?.open.length;
  byId("leads").hidden = !leads.length;
  byId("leads").querySelector("tbody").replaceChildren(...leads.map(group => {
    const { open } = group, chances = open.map(card => card.chance).filter(Boolean);
    const cells = [group.tag.name, number(open.length), chances.length ? percent(sum(chances) / chances.length) : "", button(`Check ${Math.min(SAMPLE, open.length)} at random`, () => check(group))];
    return element("tr", {}, ...cells.map((cell, column) => element("td", column ? {} : { class: "text" }, cell)));
  }));
  controls.check.replaceChildren(own ? `Decide on ${number(count)} as a group ` : "Check a group ", element("kbd", {}, "G"));
  controls.check.onclick = () => own ? check(own) : checkNextGroup();
  controls.check.disabled = own ? !count && !own.checked.length : !leads.length;
  controls.check.hidden = form.querySelector(".listing").hidden = Boolean(sample);
  byId("sampling").hidden = !sample;
  if (sample) showSample();
}

controls.acceptRest.onclick = () => decideRest("accept");
controls.rejectRest.onclick = () => decideRest("reject");
controls.more.onclick = drawMore;
controls.nextGroup.onclick = checkNextGroup;
controls.leave.onclick = leaveSample;
for (const one of section.querySelectorAll("[data-habit]")) one.onclick = () => check(groupOf({ habit: one.dataset.habit }));
