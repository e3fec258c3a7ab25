// Unpacks the tables that cards.py makes, and reads a card from them.

const KINDS = ["mined", "corrected", "dropped", "doubted"];
const STATES = ["exported", "held back", "rejected"];
const MOST_OUTLINES = 25;

// Undoes `packed` in packing.py.
async function unpacked([form, text]) {
  const letters = atob(text), deflated = new Uint8Array(letters.length);
  for (let place = 0; place < letters.length; place++) deflated[place] = letters.charCodeAt(place);
  const inflated = new Response(new Response(deflated).body.pipeThrough(new DecompressionStream("deflate")));
  if (form === "json") return inflated.json();
  const planes = new Uint8Array(await inflated.arrayBuffer()), count = planes.length / 4, column = new Int32Array(count);
  for (let row = 0; row < count; row++) {
    const value = planes[row] | planes[count + row] << 8 | planes[2 * count + row] << 16 | planes[3 * count + row] << 24;
    column[row] = form === "steps" && row ? column[row - 1] + value : value;
  }
  return form === "floats" ? new Float32Array(column.buffer) : column;
}

async function mapValues(object, change) {
  return Object.fromEntries(await Promise.all(Object.entries(object).map(async ([name, value]) => [name, await change(value)])));
}

const { about: review, images, boxes, labels, proposals, evidence } = await mapValues(sent.tables, table => mapValues(table, unpacked));
const chanceIn = value => value ? value / 10000 : null;
const cornersOf = box => [boxes.left[box], boxes.top[box], boxes.right[box], boxes.bottom[box]];
const causes = review.reasons.map(reason => reason.split(";")[0]);  // what follows says why a change is held back

// The rows of a table that is sorted by image.
function rowsOfImage(image, count, imageOf) {
  let low = 0;
  for (let high = count; low < high;) {
    const middle = (low + high) >> 1;
    if (imageOf(middle) < image) low = middle + 1;
    else high = middle;
  }
  const rows = [];
  while (low < count && imageOf(low) === image) rows.push(low++);
  return rows;
}

// A window of 4 by 3 around the corners, by the rules of crops.py, which cuts the photos.
function framed(corners, size, margin, narrowest) {
  const wanted = [0, 1].map(axis => Math.min((corners[axis + 2] - corners[axis]) * margin, size[axis]));
  const width = Math.ceil(Math.max(wanted[0], wanted[1] * 4 / 3, narrowest) / 4) * 4, extents = [width, width * 3 / 4];
  const starts = extents.map((extent, axis) => {
    const spare = size[axis] - extent, centred = (corners[axis] + corners[axis + 2] - extent) / 2;
    return Math.round(spare < 0 ? spare / 2 : Math.min(Math.max(centred, 0), spare));
  });
  return [...starts, ...extents];
}

// There may be a million, so each works out what it shows only when it is shown.
class Card {
  #key;

  // `place` is its row of `proposals`. A label that nobody doubts has none, and is given as its row of `labels`.
  constructor(place, label = proposals.label[place]) {
    const isProposed = place !== null, [table, row] = isProposed ? [proposals, place] : [labels, label];
    this.place = place;
    this.label = label;
    this.relation = String(table.id[row]);
    this.subject = table.subject[row];
    this.object = table.subject[row] + table.toObject[row];
    this.old = labels.predicate[label] ?? 0;
    this.oldChance = chanceIn(isProposed ? proposals.oldChance[place] : labels.chance[label]);
    this.proposedKind = KINDS[proposals.proposedKind[place]] ?? "not doubted";
    this.proposed = proposals.proposed[place] ?? 0;
    this.kind = KINDS[proposals.kind[place]] ?? "not doubted";  // this, `new` and `state` are as applied decisions left them
    this.new = proposals.new[place] ?? this.old;
    this.state = STATES[proposals.state[place]];
    this.proposedState = STATES[proposals.proposedState[place]];
    this.chance = chanceIn(proposals.chance[place]);
    this.unseen = Boolean(proposals.unseen[place]);
    this.reason = proposals.reason[place];
  }

  // The other half of a swap.
  get partner() { return proposals.toPartner[this.place] ? cards[this.place + proposals.toPartner[this.place]] : undefined; }

  get isTurned() { return !this.old && Boolean(this.partner); }

  get canJoinAGroup() { return !this.isTurned && !proposals.needsACard[this.place]; }  // a swap is one member: its drop

  get isDoubt() { return ["doubted", "not doubted"].includes(this.proposedKind); }

  get habit() { return labels.habit[this.isTurned ? this.partner.label : this.label]; }

  get key() {
    const [subject_id, object_id] = [boxes.id[this.subject], boxes.id[this.object]];
    return this.#key ??= keyOf({ relation: this.relation, subject_id, object_id, old: nameOf(this.old), proposed: nameOf(this.proposed) });
  }

  // The first arguments of `decisionOf`.
  get about() {
    const ends = [this.subject, this.object].map(box => [String(boxes.id[box]), boxes.label[box]]);
    const repeated = this.labels.filter(([predicate]) => predicate === this.old).length > 1;
    return [this.relation, String(images.id[boxes.image[this.subject]]), ...ends, repeated, this.old, this.proposed];
  }

  // Those of its pair, its own first. Each is a predicate, and if an earlier cleaning made it, what a person had said.
  get labels() {
    const rows = rowsOfImage(boxes.image[this.subject], labels.subject.length, row => boxes.image[labels.subject[row]]);
    const mates = rows.filter(row => row !== this.label && labels.subject[row] === this.subject && labels.toObject[row] === this.object - this.subject);
    return (this.old ? [this.label, ...mates] : mates).map(row => [labels.predicate[row], review.said[row]]);
  }

  get image() {
    const image = boxes.image[this.subject], area = ([left, top, right, bottom]) => (right - left) * (bottom - top);
    const outlines = rowsOfImage(image, boxes.image.length, box => boxes.image[box]).map(box => [...cornersOf(box), boxes.label[box]]);
    return {
      id: images.id[image], file: images.file[image], size: this.#size, patches: sent.photos.patches[image],
      outlines: outlines.sort((a, b) => area(b) - area(a)).slice(0, MOST_OUTLINES),
    };
  }

  get window() {
    const [one, other] = [this.subject, this.object].map(cornersOf);
    return framed(one.map((value, side) => (side < 2 ? Math.min : Math.max)(value, other[side])), this.#size, 1.3, 64);
  }

  get ends() {
    const width = this.window[2];
    return [this.subject, this.object].map(row => {
      const box = cornersOf(row), closeUp = framed(box, this.#size, 2.5, 24);
      const isSmall = Math.max(box[2] - box[0], box[3] - box[1]) < 0.1 * width && 2 * closeUp[2] < width;
      return { name: review.classes[boxes.label[row]], box, closeUp: isSmall && closeUp };
    });
  }

  get evidence() {
    return Object.entries(evidence).flatMap(([name, values]) => Number.isFinite(values[this.place]) ? `${name} ${Number(values[this.place].toFixed(2))}` : []);
  }

  // Each is a predicate, and if there was room for them, a window, two boxes and an image.
  get voters() {
    const votes = [0, 1, 2].map(turn => proposals[`vote${turn}`]?.[this.place]).filter(Boolean);
    return votes.map((predicate, turn) => [predicate, ...sent.photos.voters[this.place]?.[turn] ?? []]);
  }

  get #size() { return [images.width, images.height].map(column => column[boxes.image[this.subject]]); }
}

function once(make) {
  let made;
  return () => made ??= make();
}

const cards = Array.from(proposals.label, (_, place) => new Card(place));
const cardsByKey = once(() => new Map(cards.map(card => [card.key, card])));
// One for each label that was judged, whether or not anything is proposed for it.
const labelCards = once(() => {
  const proposed = new Map(cards.map(card => [card.label, card]));
  return Array.from(labels.chance, (_, label) => proposed.get(label) ?? new Card(null, label)).filter(card => card.oldChance !== null);
});
