// Draws a view of an image with a pair's boxes. Users' text goes into the page through `element` alone, as text.

const ROLES = ["subject", "object"];
const SVG_TAGS = new Set(["svg", "g", "rect", "circle", "image", "text", "path", "polygon"]);
let photosFromDisk = false;  // only when asked for, so that the page by itself reads no other file

function element(tag, attributes = {}, ...children) {
  const made = document.createElementNS(`http://www.w3.org/${SVG_TAGS.has(tag) ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children.filter(Boolean));
  return made;
}

function patchesOf(image) {
  return photosFromDisk && image.file ? [...(image.patches ?? []), [0, 0, ...image.size, image.file]] : image.patches ?? [];
}

// `frame` is x, y, width and height. `boxes` and `names` are the subject's and the object's. `pixels` is about how wide it is shown.
// A box that is `lost` is dashed, and named with a cross.
function view(image, frame, boxes, names, pixels, lost = [false, false]) {
  const pixel = frame[2] / pixels, patches = patchesOf(image), isDrawing = !patches.length;
  const rectangle = ([left, top, right, bottom], kind, margin = 0) => element("rect", {
    class: kind, x: left - margin, y: top - margin, width: right - left + 2 * margin, height: bottom - top + 2 * margin,
  });
  const caption = (box, name, kind, atBottom) => {
    const x = Math.min(Math.max(box[0], frame[0]) + 3 * pixel, frame[0] + frame[2] - 7.5 * pixel * name.length);
    const inside = box[3] - box[1] > 30 * pixel;
    const y = atBottom ? box[3] + (inside ? -4 : 15) * pixel : box[1] + (inside ? 13 : -6) * pixel;
    const within = Math.min(Math.max(y, frame[1] + 13 * pixel), frame[1] + frame[3] - 4 * pixel);
    return element("text", { class: kind, x, y: within, "font-size": (kind ? 14 : 11) * pixel }, name);
  };

  const marks = element("g", { class: "boxes" });
  for (const outline of isDrawing ? image.outlines ?? [] : []) {
    const isEnd = boxes.some(box => box.every((value, side) => value === outline[side]));
    const inView = [0, 1].every(axis => outline[axis + 2] > frame[axis] && outline[axis] < frame[axis] + frame[axis + 2]);
    if (inView && !isEnd) marks.append(rectangle(outline, "outline"), caption(outline, review.classes[outline[4]], ""));
  }
  // The lines lie outside a box and hide none of it. The object's lie further out, so that two equal boxes both show.
  for (const end of [1, 0]) {
    const box = boxes[end], margin = (2 + 2 * end) * pixel;
    marks.append(rectangle(box, "halo", margin), rectangle(box, ROLES[end] + (lost[end] ? " lost" : ""), margin));
    if (Math.max(box[2] - box[0], box[3] - box[1]) < 10 * pixel) {
      marks.append(element("circle", { class: ROLES[end], cx: (box[0] + box[2]) / 2, cy: (box[1] + box[3]) / 2, r: 20 * pixel }));
    }
  }
  names.forEach((name, end) => {
    if (lost[end] || isDrawing) marks.append(caption(boxes[end], lost[end] ? `✗ ${name}` : name, ROLES[end], end === 1));
  });

  const onerror = () => notify("A photo was not found. The page finds them only from the folder that it was written to.");
  const withRoomForLines = [frame[0] - 8 * pixel, frame[1] - 6 * pixel, frame[2] + 16 * pixel, frame[3] + 12 * pixel];
  return element(
    "svg", { class: isDrawing ? "view drawn" : "view", viewBox: withRoomForLines.join(" "), role: "img", "aria-label": names.join(" and ") || "a pair of boxes" },
    rectangle([0, 0, ...image.size], "paper"),
    ...patches.map(([x, y, width, height, href]) => element("image", { x, y, width, height, href, preserveAspectRatio: "none", onerror })),
    marks,
  );
}

function wholeFrame({ size: [width, height] }) {
  const across = Math.max(width, height * 4 / 3), down = across * 3 / 4;
  return [(width - across) / 2, (height - down) / 2, across, down];
}
