// What the cards that a person has checked say of the rest. Only a random sample gives an interval.

// Its members, less those that a decision on their own card overrules.
const unseenIn = group => group.entries.size - decisions.all.filter(entry => group.entries.has(keyOf(entry))).length;

// The same with a swap as one, as in the group's size and its sample.
const restOf = group => unseenIn(group) - swapsIn(group).filter(card => !decisions.get(card.key)).length;
const turnedCards = once(() => cards.filter(card => card.isTurned));
const swapsIn = group => turnedCards().filter(card => group.entries.has(card.key));

function showTrust() {
  const entries = decisions.all, { inForce, undone } = groupDecisions;
  const tags = [...entries.map(entry => entry.drawn_from).filter(Boolean), ...inForce, ...undone];
  const groups = [...new Map(tags.map(({ name, size }) => [groupId({ name, size }), { name, size }])).values()];
  const foundIn = tag => precision(entries.filter(entry => sameGroup(entry.drawn_from, tag)));

  const table = byId("trust").querySelector("table");
  table.hidden = !groups.length;
  table.tBodies[0].replaceChildren(...groups.map(tag => trustRow(tag, foundIn(tag))));
  const findings = [
    groups.length && "Each interval is for the cards that were undecided when its sample was drawn, and holds their true share 19 times in 20. Where there is one, trust it over the judge's chances.",
    acceptedUnseen(inForce.filter(group => group.decision === "accept").map(group => [restOf(group), foundIn(group)])),
    pickedCards(entries.filter(entry => !entry.drawn_from && !cardsByKey().get(keyOf(entry))?.isTurned)),
  ];
  byId("trust").querySelector(".findings").replaceChildren(...findings.filter(Boolean).map(text => element("p", {}, text)));
  byId("trust").hidden = !findings.some(Boolean);
}

function trustRow(tag, found) {
  const ofThisGroup = list => list.filter(group => sameGroup(group, tag));
  const restore = group => { groupDecisions.forget(group); showDecisions(); };
  const rest = [
    ...ofThisGroup(groupDecisions.inForce).flatMap(group => {
      return [`${number(restOf(group))} ${group.decision}ed unseen, ${group.isNew ? "not applied yet" : "applied"} `, button("Undo", () => undoGroup(group))];
    }),
    ...ofThisGroup(groupDecisions.undone).flatMap(group => ["undone, not applied yet ", button("Restore", () => restore(group))]),
  ];
  const figures = found.checked ? [`${found.right} of ${found.checked}`, intervalText(found)] : ["none drawn", "unknown"];
  return element(
    "tr", {}, element("td", { class: "text" }, tag.name), ...[number(tag.size), ...figures].map(text => element("td", {}, text)),
    element("td", { class: "text" }, ...rest.length ? rest : ["not decided as a group"]),
  );
}

// Each of `accepted` is a count, and what its sample showed.
function acceptedUnseen(accepted) {
  const sampled = accepted.filter(([, found]) => found.checked), total = sum(sampled.map(([count]) => count));
  const mean = figure => sum(sampled.map(([count, found]) => count * found[figure])) / total;
  const [checked, right] = ["checked", "right"].map(figure => number(sum(sampled.map(([, found]) => found[figure]))));
  return total && `${number(total)} changes are accepted with their groups and stay model-labelled. Of the ${checked} cards drawn from those groups, `
    + `${right} were right, so probably at least ${Math.floor(100 * mean("low"))}% of these changes are.`;
}

function pickedCards(entries) {
  const ofLabels = entries.filter(entry => entry.old !== null), ofAdditions = entries.filter(entry => entry.old === null);
  const share = (list, test, noun) => list.length && `${number(list.filter(test).length)} of ${counting(list.length, noun)}`;
  const wrong = share(ofLabels, entry => entry.decision !== "reject" && chosenName(entry) !== entry.old, "label");
  const right = share(ofAdditions, entry => entry.decision === "accept", "addition");
  const found = [wrong && `${wrong} turned out wrong`, right && `${right} turned out right`].filter(Boolean).join(", and ");
  return found && `Among the cards that were not drawn at random, ${found}. That says nothing of the other cards.`;
}
