// What errors.js and samples.js share: the dialog that shows pictures large, and the names of a relation's outcomes.

const [FOUND, OBJECT_NOT_FOUND, RANKED_TOO_LOW, WRONG_PREDICATE] = [0, 1, 2, 3];  // as sgg.evaluation.misses.Outcome
const OUTCOMES = ["found", "object not found", "pair ranked too low", "wrong predicate"];
const viewer = document.getElementById("viewer");
const counted = count => count.toLocaleString("en");
const inRole = (name, end) => element("span", { class: ROLES[end] }, name);
const captioned = (picture, ...caption) => element("figure", {}, picture, element("figcaption", {}, ...caption));

// An end of a true relation has its `label`, and the class that a stage has `seen` at its box: 0 for none, or -1 if that was not recorded.
const isLost = ({ label, seen }) => seen >= 0 && seen !== label;
const whyLost = ({ seen }) => seen ? `wrong class, taken for ${scores.classes[seen]}` : "no box found";

function endNote(end, role) {
  if (!(end.seen >= 0)) return [];
  return [element("br"), `${ROLES[role]} `, inRole(end.name, role), ": ", element("span", { class: isLost(end) ? "missed" : "found" }, isLost(end) ? `✗ ${whyLost(end)}` : "✓ found")];
}

// A pair's two ends each have a `name`, a `box` and perhaps a `closeUp` window.
const endsView = (picture, frame, ends, pixels) => view(picture, frame, ends.map(end => end.box), ends.map(end => end.name), pixels, ends.map(isLost));
const closeUps = (picture, ends) => ends.map((end, role) => end.closeUp && captioned(endsView(picture, end.closeUp, ends, 290), inRole(end.name, role)));

function showInViewer(title, ...contents) {
  viewer.querySelector("h3").replaceChildren(...title);
  viewer.lastElementChild.replaceChildren(...contents);
  viewer.showModal();
}

viewer.onclick = event => {
  const { left, right, top, bottom } = viewer.getBoundingClientRect(), { clientX: x, clientY: y } = event;
  if (event.target === viewer && (x < left || x > right || y < top || y > bottom)) viewer.close();
};
