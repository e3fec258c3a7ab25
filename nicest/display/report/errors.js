// The sortable table of predicates, and the examples of their misses. errors.py makes the data in `scores`.

const CONFUSIONS_IN_A_ROW = 3;
const predicateTable = document.getElementById("predicates"), stageList = document.getElementById("stage");
const kindsOf = predicate => predicate.kinds[stageList.selectedIndex];
const confusionsOf = predicate => kindsOf(predicate).filter(kind => kind.outcome === WRONG_PREDICATE);
const kindName = kind => kind.said ? scores.names[kind.said] : OUTCOMES[kind.outcome];

// Examples

// Choosing its picture enlarges it, with a close-up of any small end, or shrinks it again.
function exampleFigure(row, seen, predicate, isEnlarged = false) {
  const { picture, window, ends: truths } = scores.examples[row], ends = truths.map((end, role) => ({ ...end, seen: seen[role] }));
  const toggle = () => {
    const other = exampleFigure(row, seen, predicate, !isEnlarged);
    whole.replaceWith(other);
    other.querySelector("button").focus();
    other.scrollIntoView({ block: "nearest" });
  };
  const figure = captioned(
    element("button", { class: "plain picture", "aria-expanded": isEnlarged, onclick: toggle }, endsView(picture, window, ends, isEnlarged ? 620 : 320)),
    inRole(ends[0].name, 0), ` ${predicate.name} `, inRole(ends[1].name, 1), ...ends.some(isLost) ? ends.flatMap(endNote) : [], element("br"),
    element("small", {}, `image ${picture.id}, ${picture.name}`),
  );
  const whole = isEnlarged ? element("div", { class: "enlarged" }, figure, ...closeUps(picture, ends)) : figure;
  return whole;
}

function explanation(predicate, kind) {
  const share = `${counted(kind.count)} of the ${counted(predicate.relations)} true relations`;
  const text = kind.said ? `The ${stageList.value} model said "${kindName(kind)}" for ${share}.` : `${share}: ${kindName(kind)}.`;
  const twice = kind.alsoTrue ? ` For ${counted(kind.alsoTrue)} of them that is a second true label, but a pair may offer only one.` : "";
  const lacksRoom = !document.getElementById("no-images") && kind.examples.some(row => !scores.examples[row].picture.patches.length);
  if (!kind.examples.length) return `${text}${twice} The page had no room for examples of so rare a miss.`;
  return text + twice + (lacksRoom ? " Where a photo is missing, or the page had no room for it, the boxes are drawn alone." : "");
}

function showExamples(predicate, first) {
  const kinds = kindsOf(predicate), about = element("p", { "aria-live": "polite" }), figures = element("div", { class: "examples" });
  const choose = chosen => {
    buttons.forEach((button, place) => button.ariaPressed = kinds[place] === chosen);
    about.textContent = explanation(predicate, chosen);
    figures.replaceChildren(...chosen.examples.map((row, place) => exampleFigure(row, chosen.seen[place], predicate)));
  };
  const buttons = kinds.map(kind => {
    return element("button", { onclick: () => choose(kind) }, `${kind.said ? "said " : ""}${kindName(kind)} (${counted(kind.count)})`);
  });
  const rarer = predicate.outcomes[stageList.selectedIndex][WRONG_PREDICATE] - confusionsOf(predicate).reduce((sum, kind) => sum + kind.count, 0);
  choose(first);
  const choices = element("div", {}, ...buttons, rarer && element("small", {}, `and ${counted(rarer)} in rarer confusions`));
  showInViewer([`Where ${stageList.value} misses "${predicate.name}"`], choices, about, figures);
  buttons[kinds.indexOf(first)].focus();
}

// The table. A column has a title, the value that it sorts by, and perhaps a cell of its own making.
// The gain and the misses are of the chosen stage, and sorting by a stage's recall chooses that stage.

const textCell = (...contents) => element("td", { class: "text" }, ...contents);
const examplesLink = (predicate, kind, text) => element("button", { class: "link", onclick: () => showExamples(predicate, kind) }, text);
const gainOf = predicate => predicate.gains[stageList.selectedIndex];
const gainCell = ({ text, interval, sign }) => element("td", { class: ["loss", "quiet", "lead"][sign + 1], title: interval }, text);
const causes = [OBJECT_NOT_FOUND, RANKED_TOO_LOW, WRONG_PREDICATE].filter(cause => scores.task !== "predcls" || cause !== OBJECT_NOT_FOUND);
const columns = [
  {
    title: "predicate", isText: true, value: one => one.name,
    cell: one => textCell(kindsOf(one).length ? examplesLink(one, kindsOf(one)[0], one.name) : one.name),
  },
  { title: "group", isText: true, value: one => ["head", "body", "tail"].indexOf(one.group), cell: one => textCell(one.group) },
  { title: "training pairs", value: one => one.training },
  { title: "true relations", value: one => one.relations },
  ...scores.stages.map((stage, place) => ({
    title: `${stage} R@100`, stage, value: one => one.recalls[place][0],
    cell: ({ recalls: { [place]: [, text, isBest] } }) => element("td", { class: isBest ? "best" : "" }, text),
  })),
  ...scores.stages.length > 1 ? [{ title: "gain", isOfChosenStage: true, value: one => gainOf(one).value, cell: one => gainCell(gainOf(one)) }] : [],
  ...causes.map(cause => ({ title: OUTCOMES[cause], isOfChosenStage: true, value: one => one.outcomes[stageList.selectedIndex][cause] })),
  {
    title: "confused with", isText: true, isOfChosenStage: true, value: one => confusionsOf(one).map(kindName)[0] ?? null,
    cell: one => textCell(...confusionsOf(one).slice(0, CONFUSIONS_IN_A_ROW).map(kind => examplesLink(one, kind, `${kindName(kind)} (${counted(kind.count)})`))),
  },
];
let sortedBy = columns[2], isDescending = true;

function compare(first, second) {
  const [a, b] = [first, second].map(sortedBy.value);
  if (a === null || b === null) return (a === null) - (b === null);  // undefined values come last either way
  return (typeof a === "string" ? a.localeCompare(b) : a - b) * (isDescending ? -1 : 1);
}

function showPredicates() {
  const cell = (column, one) => column.cell ? column.cell(one) : element("td", {}, counted(column.value(one)));
  const rows = [...scores.predicates].sort(compare).map(one => element("tr", {}, ...columns.map(column => cell(column, one))));
  predicateTable.tBodies[0].replaceChildren(...rows);
  columns.forEach((column, place) => {
    const heading = predicateTable.rows[0].cells[place];
    heading.firstChild.textContent = column.isOfChosenStage ? `${stageList.value}: ${column.title}` : column.title;
    heading.ariaSort = column !== sortedBy ? null : isDescending ? "descending" : "ascending";
  });
}

function sortBy(column) {
  isDescending = column === sortedBy ? !isDescending : !column.isText;
  sortedBy = column;
  if (column.stage) stageList.value = column.stage;
  showPredicates();
  predicateTable.parentElement.scrollTop = 0;
}

predicateTable.tHead.append(element("tr", {}, ...columns.map(column => {
  return element("th", { class: column.isText ? "text" : "" }, element("button", { class: "plain", onclick: () => sortBy(column) }));
})));
stageList.onchange = showPredicates;
showPredicates();
