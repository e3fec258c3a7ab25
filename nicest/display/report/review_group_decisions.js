// Decisions on the rest of a group, whose cards nobody saw: those that this export was made with, and new ones.
// A group is { name, size, decision, entries }, with the entry of each member by its key.

const GROUP_OF_ANY_DATA = "nicest group ", OWN_GROUP = `${GROUP_OF_ANY_DATA}${review.fingerprint} `;
const groupId = ({ name, size, decision }) => JSON.stringify([name, size, decision]);

class GroupDecisions {
  inForce = [];  // each also says whether it `isNew`
  strays = [];  // those that were decided before the data changed
  #applied = new Map();
  #own = new Map();  // null stands for an applied group that is undone
  #byKey = new Map();

  constructor() {
    for (const [number, , ...values] of review.applied.filter(([number]) => number !== null)) {
      const entry = decisionOf(...values), group = { ...review.groups[number], decision: entry.decision }, id = groupId(group);
      if (!this.#applied.has(id)) this.#applied.set(id, { ...group, entries: new Map() });
      this.#applied.get(id).entries.set(keyOf(entry), entry);
    }
    this.restore();
  }

  restore() {
    withStorage(storage => {
      this.#own.clear();
      this.strays = [];
      for (const [name, text] of Object.entries(storage).filter(([name]) => name.startsWith(GROUP_OF_ANY_DATA))) {
        const record = JSON.parse(text);
        if (name.startsWith(OWN_GROUP)) this.#own.set(name.slice(OWN_GROUP.length), record && groupIn(record, membersOf(record)));
        else if (record && review.whole) this.strays.push(groupIn(record, thoseThatFit(membersOf(record))));
      }
    });
    this.#index();
  }

  // Those that have this member. Several may disagree.
  of(key) { return this.#byKey.get(key) ?? []; }

  get undone() { return [...this.#applied].filter(([id]) => this.#own.get(id) === null).map(([, group]) => group); }

  add(group) { this.#store(groupId(group), { ...group, entries: new Map([...this.#own.get(groupId(group))?.entries ?? [], ...group.entries]) }); }

  undo(group) { this.#store(groupId(group), this.#applied.has(groupId(group)) ? null : undefined); }

  // It is again as it is in the export.
  forget(group) { this.#store(groupId(group), undefined); }

  clear() { [...this.#own.keys()].forEach(id => this.#store(id, undefined)); }

  #store(id, group) {
    if (group === undefined) this.#own.delete(id);
    else this.#own.set(id, group);
    withStorage(storage => group === undefined ? storage.removeItem(OWN_GROUP + id) : storage.setItem(OWN_GROUP + id, JSON.stringify(group && recordOf(group))));
    this.#index();
  }

  #index() {
    const ids = [...new Set([...this.#applied.keys(), ...this.#own.keys()])].filter(id => this.#own.get(id) !== null);
    this.inForce = ids.map(id => {
      const applied = this.#applied.get(id), own = this.#own.get(id), entries = new Map([...applied?.entries ?? [], ...own?.entries ?? []]);
      const isNew = [...own?.entries.keys() ?? []].some(key => !applied?.entries.has(key) && !decisions.applied(key));
      return { ...applied ?? own, entries, isNew };
    });
    this.#byKey = new Map();
    for (const group of this.inForce) for (const key of group.entries.keys()) this.#byKey.set(key, [...this.of(key), group]);
    this.strays = this.strays.filter(group => [...group.entries.keys()].some(key => !this.#byKey.has(key)));
  }
}

const decisions = new Decisions(), groupDecisions = new GroupDecisions();

// The group that a card is decided with. A decision on the card itself wins, and groups that disagree decide nothing.
function groupOver(key) {
  const [group, ...others] = groupDecisions.inForce.length && !decisions.get(key) ? groupDecisions.of(key) : [];
  return others.every(other => other.decision === group.decision) ? group : undefined;
}

// A predicate, 0 for no label, or null if it is undecided.
function chosenFor({ key }) {
  const entry = decisions.get(key) ?? groupOver(key)?.entries.get(key);
  return entry ? chosenIn(entry) : null;
}
