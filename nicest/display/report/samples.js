// The sample graphs. samples.py makes the data in `scores.samples`.

const rectangle = ([left, top, right, bottom], attributes) => element("rect", { x: left, y: top, width: right - left, height: bottom - top, ...attributes });

function badge(box, { name, colour, ink }, font, rounding, attributes) {
  const text = element("text", { x: (box[0] + box[2]) / 2, y: (box[1] + box[3]) / 2 + 0.33 * font, fill: ink, "font-size": font }, name);
  return element("g", attributes, rectangle(box, { style: `fill: ${colour}`, rx: rounding }), text);
}

function nodesAndArrows({ graph, things, hits }) {
  const { size, font, nodes, predicates, curves, arrowheads } = graph;
  const predicateBadge = (name, place) => {
    const colour = hits?.includes(place) ? "#b2f2bb" : "#eef0f3";
    return badge(nodes[things.length + place], { name, colour, ink: "#30343b" }, font, 3, { "data-triplet": place });
  };
  return element(
    "svg", { class: "nodes", viewBox: `-2 -2 ${size[0] + 4} ${size[1] + 4}`, style: `max-width: ${1.3 * size[0]}px`, role: "img", "aria-label": "The triplets as a graph" },
    ...curves.map(([start, ...rest]) => element("path", { d: `M ${start} C ${rest.join(" ")}` })),
    ...arrowheads.map(corners => element("polygon", { points: corners.join(" ") })),
    ...things.map((thing, index) => badge(nodes[index], thing, font, 5, { "data-thing": index })),
    ...predicates.map(predicateBadge),
  );
}

function drawing({ picture, frame, font }, things) {
  const scale = frame[0] / picture.size[0];
  const boxes = things.map((thing, index) => rectangle(thing.drawn, { class: "box", stroke: thing.colour, "data-thing": index }));
  const tags = things.map((thing, index) => badge(thing.tag, thing, font, 1, { "data-thing": index }));
  const patches = picture.patches.map(([x, y, width, height, href]) => element("image", { x, y, width, height, href, preserveAspectRatio: "none" }));
  return element(
    "svg", { class: "drawing", viewBox: `0 0 ${frame.join(" ")}`, role: "img", "aria-label": things.map(thing => thing.name).join(", ") },
    rectangle([0, 0, ...frame], { class: "paper" }), element("g", { transform: `scale(${scale})` }, ...patches), ...boxes, ...tags,
  );
}

function enlarge(picture, ends, triplet) {
  const together = captioned(endsView(picture, triplet.window, ends, 620), `image ${picture.id}, ${picture.name}`);
  const title = [inRole(ends[0].name, 0), ` ${triplet.predicate} `, inRole(ends[1].name, 1)];
  showInViewer(title, element("div", { class: "enlarged" }, together, ...closeUps(picture, ends)));
}

function fateCell([outcome, rank, said, seen], labels) {
  if (outcome === FOUND) return element("td", { class: "found" }, `✓ found, rank ${rank + 1}`);
  const lost = labels.map((label, role) => ({ label, role, seen: seen[role] })).filter(isLost).map(end => `${ROLES[end.role]}: ${whyLost(end)}`);
  return element("td", { class: "missed" }, `✗ ${said ? `said ${scores.names[said]}` : lost.join("; ") || OUTCOMES[outcome]}`);
}

// `titles` head the table's columns, and `cellsOf` gives what stands beside a triplet.
function panelElement(sample, panel, title, titles, cellsOf) {
  const isolate = place => {
    const ends = panel.triplets[place]?.ends;
    for (const mark of whole.querySelectorAll("[data-triplet]")) mark.classList.toggle("dim", Boolean(ends) && Number(mark.dataset.triplet) !== place);
    for (const mark of whole.querySelectorAll("[data-thing]")) mark.classList.toggle("dim", Boolean(ends) && !ends.includes(Number(mark.dataset.thing)));
  };
  const named = thing => [element("span", { class: "swatch", style: `background: ${thing.colour}` }), thing.name];
  const rows = panel.triplets.map((triplet, place) => {
    const ends = triplet.ends.map(index => panel.things[index]);
    const [show, restore] = [() => isolate(place), () => isolate(null)];
    const button = element(
      "button", { class: "plain", onfocus: show, onblur: restore, onclick: () => enlarge(sample.picture, ends, triplet) },
      ...named(ends[0]), " ", element("b", {}, triplet.predicate), " ", ...named(ends[1]),
    );
    return element("tr", { onmouseenter: show, onmouseleave: restore }, element("td", {}, button), ...cellsOf(triplet, place));
  });
  const enlargeable = (what, draw) => element("button", {
    class: "plain picture", "aria-label": `Enlarge the ${what}: ${title}`, onclick: () => showInViewer([`Image ${sample.picture.id}: ${title}`], draw()),
  }, draw());
  const whole = element(
    "div", { class: "panel" },
    element("h4", {}, title),
    enlargeable("photo", () => drawing(sample, panel.things)),
    element("table", {}, element("thead", {}, element("tr", {}, ...titles.map(text => element("th", {}, text)))), element("tbody", {}, ...rows)),
    panel.graph ? enlargeable("graph", () => nodesAndArrows(panel)) : rows.length && element("small", {}, "Too many relations to draw as a graph."),
  );
  return whole;
}

for (const sample of scores.samples) {
  const [truth, ...predicted] = sample.panels;
  const panels = predicted.map((panel, stage) => panelElement(sample, panel, scores.stages[stage], ["best triplets", "in the ground truth"], (_, rank) => {
    return [panel.hits.includes(rank) ? element("td", { class: "found" }, "✓ yes") : element("td", { class: "quiet" }, "no")];
  }));
  panels.unshift(panelElement(sample, truth, "ground truth", ["true relations", ...scores.stages], triplet => triplet.fates.map(fate => fateCell(fate, triplet.labels))));
  const note = `${sample.picture.name}, with ${truth.triplets.length} relations${sample.picture.patches.length ? "" : " and no photo"}`;
  document.getElementById("graphs").append(
    element("h3", {}, `Image ${sample.picture.id} `, element("small", {}, note)),
    element("div", { class: "panels" }, ...panels),
  );
}
