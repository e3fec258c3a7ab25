// A file of decisions. It is checked by the same rules and in the same words as in nice/decisions.py.

const CHOSEN_FIELD = { accept: "proposed", reject: "old", relabel: "predicate" };  // by the decision
const MEMBER_IDS = ["image_id", "subject_id", "object_id", "relation"];
const nameOf = label => label ? review.predicates[label] : null;
const labelOf = name => name === null ? 0 : review.predicates.indexOf(name, 1);
const chosenName = entry => entry[CHOSEN_FIELD[entry.decision]];
const chosenIn = entry => labelOf(chosenName(entry));
const shownValue = JSON.stringify;

// 12, "12" and "12.0" are one id.
function asId(value) {
  if (Number.isSafeInteger(value)) return String(value);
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

// A group as the file has it. What its members share is written once, with the `ids` of each.
function recordOf({ name, size, decision, entries }) {
  const alike = new Map();
  for (const entry of entries.values()) {
    const { subject_class, object_class, old, proposed, repeated } = entry, shared = { subject_class, object_class, old, proposed, repeated };
    const text = JSON.stringify(shared);
    if (!alike.has(text)) alike.set(text, { ...shared, ids: [] });
    alike.get(text).ids.push(MEMBER_IDS.slice(0, old === null ? -1 : undefined).map(field => entry[field]));
  }
  return { name, size, decision, members: [...alike.values()] };
}

// The members of a group in a file, each as a decision of its own.
function membersOf(record) {
  checkGroup(record);
  requireField(record, "decision", ["accept", "reject"].includes(record.decision) ? ["string"] : [], "accept or reject");
  requireField(record, "members", ["list"], "a list");
  return record.members.flatMap(alike => {
    requireObject(alike);
    requireField(alike, "ids", ["list"], "a list");
    const { ids: lists, ...shared } = alike;
    return lists.map(ids => {
      requireField({ ids }, "ids", ["list"], "a list of lists");
      const entry = { ...shared, decision: record.decision };
      ids.slice(0, MEMBER_IDS.length).forEach((id, place) => entry[MEMBER_IDS[place]] = id);
      return entry;
    });
  });
}

const groupIn = ({ name, size, decision }, entries) => ({ name, size, decision, entries: new Map(entries.map(entry => [keyOf(entry), entry])) });

function fileText(entries, groups, rivals) {
  const lines = list => `[\n${list.map(one => JSON.stringify(one)).join(",\n")}\n]`;
  const optional = (name, list) => list.length ? `, "${name}": ${lines(list)}` : "";
  const more = optional("groups", groups.map(recordOf)) + optional("conflicts", rivals);
  return `{"format": ${review.format}, "data": "${review.fingerprint}", "decisions": ${lines(entries)}${more}}\n`;
}

// Throws if the file is damaged, or if none of its decisions fits. `misfits` names those that do not.
function readFile(text) {
  // A browser would round a long id.
  const file = JSON.parse(text, (_, value, context) => Math.abs(value) >= 2 ** 53 && typeof value === "number" ? context?.source ?? value : value);
  if (!Array.isArray(file?.decisions)) throw new Error("it is not a file of decisions from the label review");
  requireField(file, "format", ["number"], `a number, such as ${review.format} without quotes`);
  if (file.format > review.format) throw new Error(`format version ${file.format} is newer than this release reads (${review.format}); upgrade nicest`);
  requireField({ groups: [], ...file }, "groups", ["list"], "a list");

  const misfits = [];
  const fitting = file.decisions.flatMap((entry, place) => blamed(`decision number ${place + 1}`, source => {
    const { fit, causes } = sifted([entry]);
    misfits.push(...causes.map(cause => `${source}: ${cause}`));
    return fit;
  }));
  const groups = (file.groups ?? []).flatMap((record, place) => blamed(`group number ${place + 1}`, source => {
    const members = membersOf(record), { fit, causes } = sifted(members);
    const counts = [causes, members].map(list => list.length.toLocaleString("en"));
    if (causes.length) misfits.push(`${source}: ${counts.join(" of its ")} members; for the first, ${causes[0]}`);
    return fit.length ? [groupIn(record, fit)] : [];
  }));
  if (misfits.length && !fitting.length && !groups.length) throw new Error(`no decision fits, so they may be for other data (${misfits[0]})`);
  return { fitting, groups, misfits, rivals: thoseThatFit([file.conflicts].flat()) };
}

function blamed(source, read) {
  try {
    return read(source);
  } catch (error) {
    throw new Error(`${source}: ${error.message}`);
  }
}

// The entries that fit the data, and the cause for each of the others. Throws if one is damaged.
function sifted(entries) {
  const fit = [], causes = [];
  for (const entry of entries) {
    checkFields(entry);
    try {
      fit.push(followed(entry));
    } catch (error) {
      if (!(error instanceof Misfit)) throw error;
      causes.push(error.message);
    }
  }
  return { fit, causes };
}

function thoseThatFit(entries) {
  return entries.flatMap(entry => {
    try {
      return sifted([entry]).fit;
    } catch {
      return [];
    }
  });
}

function requireField(record, field, types, wanted) {
  if (!(field in record)) throw new Error(`'${field}' is missing`);
  const value = record[field], type = value === null ? "null" : Array.isArray(value) ? "list" : typeof value;
  if (!types.includes(type)) throw new Error(`'${field}' must be ${wanted}, not ${shownValue(value)}`);
}

function requireObject(value) {
  if (value?.constructor !== Object) throw new Error(`it must be an object, not ${shownValue(value)}`);
}

function checkGroup(record) {
  requireObject(record);
  requireField(record, "name", ["string"], "text");
  requireField(record, "size", Number.isInteger(record.size) ? ["number"] : [], "a whole number");
}

function checkFields(entry) {
  requireObject(entry);
  const words = Object.keys(CHOSEN_FIELD);
  requireField(entry, "decision", words.includes(entry.decision) ? ["string"] : [], "accept, reject or relabel");
  for (const field of ["old", "proposed", CHOSEN_FIELD[entry.decision]]) requireField(entry, field, ["string", "null"], "a predicate's name or null");
  const ids = ["subject_id", "object_id", entry.old !== null && "relation", (entry.image_id ?? null) !== null && "image_id"];
  for (const field of ids.filter(Boolean)) requireField(entry, field, ["string", "number"], "a number or text");
  if (entry.old === null && entry.proposed === null) throw new Error("'old' and 'proposed' cannot both be null");
  if ((entry.drawn_from ?? null) === null) return;
  requireField(entry, "drawn_from", ["object"], "a group's name and size");
  checkGroup(entry.drawn_from);
}

class Misfit extends Error {}

// The tables, made ready for looking up.
const trainingSplit = once(() => {
  const imageIds = Array.from(images.id, asId), ids = Array.from(labels.id, asId), copies = new Map();
  ids.forEach((id, row) => {
    const triplet = String([labels.subject[row], labels.subject[row] + labels.toObject[row], labels.predicate[row]]);
    copies.set(triplet, [...copies.get(triplet) ?? [], id]);
  });
  return { boxRows: new Map(Array.from(boxes.id, (id, row) => [asId(id), row])), imageIds, copies, idsInUse: new Set(ids) };
});

// The entry with the id that its label has now. Throws a Misfit if the data lacks what it is about.
function followed(entry) {
  const training = review.whole && trainingSplit();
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
  const id = entry[`${end}_id`], seenClass = entry[`${end}_class`], { boxRows, imageIds } = trainingSplit(), row = boxRows.get(asId(id));
  if (row === undefined) throw new Misfit(`the training split has no box ${id}`);
  const box = { row, image: imageIds[boxes.image[row]], name: review.classes[boxes.label[row]] };
  if (asId(entry.image_id ?? box.image) !== box.image) throw new Misfit(`box ${id} is not in image ${entry.image_id}`);
  if ((seenClass ?? box.name) !== box.name) throw new Misfit(`box ${id} is not of the class ${shownValue(seenClass)}`);
  return box;
}
