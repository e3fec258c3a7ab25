// A file of decisions. It is checked by the same rules and in the same words as in nice/decisions.py.

const CHOSEN_FIELD = { accept: "proposed", reject: "old", relabel: "predicate" };  // by the decision
const nameOf = label => label ? review.predicates[label] : null;
const labelOf = name => name === null ? 0 : review.predicates.indexOf(name, 1);
const chosenName = entry => entry[CHOSEN_FIELD[entry.decision]];
const chosenIn = entry => labelOf(chosenName(entry));
const shownValue = JSON.stringify;

// 12, "12" and "12.0" are one id.
function asId(value) {
  const text = String(value).trim(), whole = text.replace(/\.0$/, "");
  return /^-?\d+$/.test(whole) ? String(BigInt(whole)) : text;
}

// An end is a box's id and its class. `old`, `proposed` and `chosen` are predicates, with 0 for no label.
function decisionOf(relation, image_id, [subject_id, subjectClass], [object_id, objectClass], repeated, old, proposed, chosen) {
  const about = {
    relation, image_id, subject_id, object_id, subject_class: review.classes[subjectClass], object_class: review.classes[objectClass],
    ...repeated && { repeated: true }, old: nameOf(old), proposed: nameOf(proposed),
  };
  if (chosen === old) return { ...about, decision: "reject" };
  if (chosen === proposed) return { ...about, decision: "accept" };
  return { ...about, decision: "relabel", predicate: nameOf(chosen) };
}

// A decision on a label holds whatever is proposed for it. An addition is known by its triplet.
function keyOf({ relation, subject_id, object_id, old, proposed }) {
  return JSON.stringify([asId(subject_id), asId(object_id), old, old === null ? proposed : asId(relation)]);
}

function fileText(entries, rivals) {
  const lines = list => `[\n${list.map(one => JSON.stringify(one)).join(",\n")}\n]`;
  const conflicts = rivals.length ? `, "conflicts": ${lines(rivals)}` : "";
  return `{"format": ${review.format}, "data": "${review.fingerprint}", "decisions": ${lines(entries)}${conflicts}}\n`;
}

// Throws if the file is damaged, or if none of its decisions fits. `misfits` names those that do not.
function readFile(text) {
  // A browser would round a long id.
  const file = JSON.parse(text, (_, value, context) => Math.abs(value) >= 2 ** 53 && typeof value === "number" ? context?.source ?? value : value);
  if (!Array.isArray(file?.decisions)) throw new Error("it is not a file of decisions from the label review");
  requireField(file, "format", ["number"], `a number, such as ${review.format} without quotes`);
  if (file.format > review.format) throw new Error(`format version ${file.format} is newer than this release reads (${review.format}); upgrade nicest`);

  const fitting = [], misfits = [];
  file.decisions.forEach((entry, place) => {
    try {
      checkFields(entry);
      fitting.push(followed(entry));
    } catch (error) {
      const message = `decision number ${place + 1}: ${error.message}`;
      if (!(error instanceof Misfit)) throw new Error(message);
      misfits.push(message);
    }
  });
  if (misfits.length && !fitting.length) throw new Error(`no decision fits, so they may be for other data (${misfits[0]})`);
  return { fitting, misfits, rivals: thoseThatFit([file.conflicts].flat()) };
}

function thoseThatFit(entries) {
  return entries.flatMap(entry => {
    try {
      checkFields(entry);
      return [followed(entry)];
    } catch {
      return [];
    }
  });
}

function requireField(record, field, types, wanted) {
  if (!(field in record)) throw new Error(`'${field}' is missing`);
  if (!types.includes(record[field] === null ? "null" : typeof record[field])) throw new Error(`'${field}' must be ${wanted}, not ${shownValue(record[field])}`);
}

function checkFields(entry) {
  if (entry?.constructor !== Object) throw new Error(`it must be an object, not ${shownValue(entry)}`);
  const words = Object.keys(CHOSEN_FIELD);
  requireField(entry, "decision", words.includes(entry.decision) ? ["string"] : [], "accept, reject or relabel");
  for (const field of ["old", "proposed", CHOSEN_FIELD[entry.decision]]) requireField(entry, field, ["string", "null"], "a predicate's name or null");
  const ids = ["subject_id", "object_id", entry.old !== null && "relation", (entry.image_id ?? null) !== null && "image_id"];
  for (const field of ids.filter(Boolean)) requireField(entry, field, ["string", "number"], "a number or text");
  if (entry.old === null && entry.proposed === null) throw new Error("'old' and 'proposed' cannot both be null");
}

class Misfit extends Error {}

let training;  // `review.index` made ready for looking up, when it is first needed

function trainingSplit() {
  const { imageIds, boxCounts, boxIds, classes, relationIds, triplets } = review.index;
  const images = boxCounts.flatMap((count, image) => Array(count).fill(asId(imageIds[image])));
  const boxes = new Map(boxIds.map((id, row) => [asId(id), { row, image: images[row], name: review.classes[classes[row]] }]));
  const ids = relationIds.map(asId), copies = new Map();
  triplets.map(String).forEach((triplet, row) => copies.set(triplet, [...copies.get(triplet) ?? [], ids[row]]));
  return { boxes, copies, idsInUse: new Set(ids) };
}

// The entry with the id that its label has now. Throws a Misfit if the data lacks what it is about.
function followed(entry) {
  if (review.index) training ??= trainingSplit();
  const [subject, object] = training ? ROLES.map(end => boxOf(entry, end)) : [];
  if (subject?.image !== object?.image) throw new Misfit("its boxes are in two images");
  for (const name of [entry.old, entry.proposed, chosenName(entry)]) {
    if (labelOf(name) < 0) throw new Misfit(`${shownValue(name)} is no predicate of the data set`);
  }
  if (!training || entry.old === null) return entry;
  const copies = training.copies.get(String([subject.row, object.row, labelOf(entry.old)])) ?? [], relation = asId(entry.relation);
  if (copies.includes(relation)) return entry;
  if (copies.length === 1 && training.idsInUse.has(relation) && !entry.repeated) return { ...entry, relation: copies[0] };
  throw new Misfit(`no training relation ${entry.relation} says ${shownValue(entry.old)} of those boxes`);
}

function boxOf(entry, end) {
  const id = entry[`${end}_id`], seenClass = entry[`${end}_class`], box = training.boxes.get(asId(id));
  if (!box) throw new Misfit(`the training split has no box ${id}`);
  if (asId(entry.image_id ?? box.image) !== box.image) throw new Misfit(`box ${id} is not in image ${entry.image_id}`);
  if ((seenClass ?? box.name) !== box.name) throw new Misfit(`box ${id} is not of the class ${shownValue(seenClass)}`);
  return box;
}
