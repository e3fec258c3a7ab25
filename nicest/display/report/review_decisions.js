// The reviewer's decisions on single cards: those that this export was made with, new ones, and rivals, which disagree with either.
// The browser keeps each under its own key, so that two tabs do not write over each other.

const OF_ANY_DATA = "nicest decision ";
const OWN = `${OF_ANY_DATA}${review.fingerprint} `, RIVALS = `nicest rivals ${review.fingerprint} `;
const agree = (one, other) => chosenName(one) === chosenName(other);

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    document.getElementById("unkept").hidden = false;
  }
}

class Decisions {
  #applied = new Map(review.applied.filter(([group]) => group === null).map(([, sample, ...values]) => {
    const entry = { ...decisionOf(...values), drawn_from: review.groups[sample] };
    return [keyOf(entry), entry];
  }));
  #own = new Map();  // { entry, replaces }, where `replaces` is the applied choice that the reviewer saw and changed
  #rivals = new Map();  // lists of { entry, source }
  #strays = [];  // entries that were made before the data changed
  #undoable = [];

  constructor() { this.restore(); }

  restore() {
    withStorage(storage => {
      const stored = Object.entries(storage), strays = [];
      this.#own.clear();
      this.#rivals.clear();
      for (const [name, text] of stored) {
        if (name.startsWith(RIVALS)) this.#rivals.set(name.slice(RIVALS.length), JSON.parse(text));
        if (!name.startsWith(OF_ANY_DATA) || text === "null") continue;
        const { replaces, ...entry } = JSON.parse(text);
        if (name.startsWith(OWN)) this.#own.set(keyOf(entry), { entry, replaces, name });
        else strays.push(entry);
      }
      const fitting = review.whole ? thoseThatFit(strays) : [];
      this.#strays = [...new Map(fitting.map(entry => [keyOf(entry) + chosenIn(entry), entry])).values()];
    });
  }

  applied(key) { return this.#applied.get(key); }

  // A decision in the browser overrides an applied one only if it was made in sight of it.
  isNew(key) {
    const own = this.#own.get(key), applied = this.#applied.get(key);
    return Boolean(own) && (!applied || (!agree(own.entry, applied) && own.replaces === chosenName(applied)));
  }

  get(key) { return this.isNew(key) ? this.#own.get(key).entry : this.#applied.get(key); }

  rivals(key) {
    const inForce = this.get(key), own = this.#own.get(key);
    const others = [...own ? [{ entry: own.entry, source: "this browser" }] : [], ...this.#rivals.get(key) ?? []];
    return inForce ? others.filter(other => !agree(other.entry, inForce)) : others;
  }

  get all() { return [...new Set([...this.#applied.keys(), ...this.#own.keys()])].map(key => this.get(key)); }

  get newKeys() { return [...this.#own.keys()].filter(key => this.isNew(key)); }

  get keysInConflict() { return [...new Set([...this.#own.keys(), ...this.#rivals.keys()])].filter(key => this.rivals(key).length); }

  get strays() { return this.#strays.filter(entry => !this.get(keyOf(entry))); }

  get lastKey() { return this.#undoable.at(-1)?.key; }

  get steps() { return this.#undoable.length; }

  // It settles any conflict.
  decide(key, entry) {
    this.#undoable.push({ key, own: this.#own.get(key), rivals: this.#rivals.get(key) });
    const applied = this.#applied.get(key);
    this.#store(key, { entry, replaces: applied && chosenName(applied) }, undefined);
  }

  // Brings back what there was before the last decision on `key`. False if there is nothing to undo.
  undo(key) {
    const place = this.#undoable.findLastIndex(step => step.key === key);
    if (place < 0 && !this.isNew(key)) return false;
    const [before] = place < 0 ? [{ rivals: this.#rivals.get(key) }] : this.#undoable.splice(place, 1);
    this.#store(key, before.own, before.rivals);
    return true;
  }

  // An entry that disagrees with the decision in force becomes its rival. Gives the number of those.
  add(entries, rivals, source) {
    const addOne = entry => {
      const key = keyOf(entry), inForce = this.get(key), isRival = inForce && !agree(entry, inForce);
      const isKnown = isRival && this.rivals(key).some(rival => agree(rival.entry, entry));
      if (!inForce) this.#store(key, { entry }, this.#rivals.get(key));
      if (isRival && !isKnown) this.#store(key, this.#own.get(key), [...this.#rivals.get(key) ?? [], { entry, source }]);
      return isRival;
    };
    this.#undoable = [];  // a step back would take the added ones with it
    const conflicts = entries.filter(addOne).length;
    rivals.forEach(addOne);
    return conflicts;
  }

  // Applied decisions stay.
  clear() {
    for (const key of [...this.newKeys, ...this.keysInConflict]) this.#store(key, undefined, undefined);
    this.#undoable = [];
  }

  download(groups) {
    const rivals = this.keysInConflict.flatMap(key => this.rivals(key).map(rival => rival.entry));
    const file = new Blob([fileText(this.all, groups, rivals)], { type: "application/json" });
    element("a", { href: URL.createObjectURL(file), download: "decisions.json" }).click();
  }

  #store(key, own, rivals) {
    const name = this.#own.get(key)?.name ?? OWN + key;  // an earlier page may have spelled its ids otherwise
    own ? this.#own.set(key, { ...own, name }) : this.#own.delete(key);
    rivals ? this.#rivals.set(key, rivals) : this.#rivals.delete(key);
    withStorage(storage => {
      own ? storage.setItem(name, JSON.stringify({ ...own.entry, replaces: own.replaces })) : storage.removeItem(name);
      rivals ? storage.setItem(RIVALS + key, JSON.stringify(rivals)) : storage.removeItem(RIVALS + key);
    });
  }
}
