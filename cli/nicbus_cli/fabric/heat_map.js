// Draws a map for each rail. Names are set only as text, as anybody on a link can send LLDP.
"use strict";

const maps = JSON.parse(document.getElementById("data").textContent);
// Each has its place in a cell, after the two nodes' positions and the symptoms.
const METRICS = [
  { place: 3, name: "Round trip", unit: "us" },
  { place: 4, name: "Loss", unit: "%" },
  { place: 5, name: "TCP", unit: "Gbit/s" },
  { place: 6, name: "RDMA", unit: "Gbit/s" },
].filter((metric) => maps.some((map) => map.cells.some((cell) => cell[metric.place] !== null)));
const FAILED = "#c62828", UNTESTED = "#c98a00", NOT_TRIED = "#f0f2f5", LINE = "#aab3bf", INK = "#1c2430";
const LOW = [150, 200, 232], HIGH = [12, 58, 120];
const MARGIN = 84, STRIPE = 5, WIDEST = 540, LEAST_LABEL = 11, LEAST_DOT = 2.5;

function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function shade(share) {
  const bounded = Math.max(0, Math.min(1, share));
  return `rgb(${LOW.map((low, index) => Math.round(low + (HIGH[index] - low) * bounded))})`;
}

function figure(value) {
  return Number(value.toPrecision(3));
}

// From 0, so that small differences look small, to a top that no one outlier decides.
function topOf(metric) {
  const values = maps.flatMap((map) => map.cells.map((cell) => metric && cell[metric.place]));
  const sorted = values.filter(Boolean).sort((a, b) => a - b);
  return sorted[Math.floor(sorted.length * 0.99)] || 1;
}

function sideOf(map) {
  return Math.min(48, WIDEST / map.links.length);
}

// The runs of nodes under one switch, as [first, end, name].
function switchesOf(map) {
  const runs = [];
  map.links.forEach(([, name], position) => {
    if (runs.length && runs.at(-1)[2] === name) runs.at(-1)[1] = position + 1;
    else runs.push([position, position + 1, name]);
  });
  return runs;
}

function label(pen, text, middle, colour) {
  const room = MARGIN - STRIPE - 8;
  let shown = text;
  for (let kept = text.length; pen.measureText(shown).width > room; kept--) {
    shown = `${text.slice(0, kept >> 1)}\u2026${text.slice(text.length - (kept >> 1))}`;
  }
  pen.fillStyle = colour;
  pen.textAlign = "right";
  pen.fillText(shown, -STRIPE - 6, middle);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.textAlign = "left";
  pen.fillText(shown, STRIPE + 6, middle);
  pen.restore();
}

function drawAxes(pen, map) {
  const side = sideOf(map), size = side * map.links.length;
  map.links.forEach(([node, , , verdict], position) => {
    const colour = { failed: FAILED, untested: UNTESTED }[verdict], width = Math.max(side, LEAST_DOT);
    if (side >= LEAST_LABEL) label(pen, node, (position + 0.5) * side, colour || INK);
    if (!colour) return;
    pen.fillStyle = colour;
    pen.fillRect(-STRIPE - 2, position * side, STRIPE, width);
    pen.fillRect(position * side, -STRIPE - 2, width, STRIPE);
  });
  let free = -Infinity;
  for (const [first, end, name] of switchesOf(map)) {
    const middle = ((first + end) / 2) * side;
    if (first && (end - first) * side >= 4) {
      pen.fillStyle = side >= LEAST_LABEL ? INK : LINE;
      pen.fillRect(0, first * side - 1, size, 1);
      pen.fillRect(first * side - 1, 0, 1, size);
    }
    if (side < LEAST_LABEL && middle >= free) {
      label(pen, name || "no LLDP", middle, INK);
      free = middle + LEAST_LABEL + 1;
    }
  }
}

function draw(map, metric, top) {
  const side = sideOf(map), size = side * map.links.length, scale = window.devicePixelRatio || 1;
  const { canvas } = map;
  canvas.width = canvas.height = Math.ceil((MARGIN + size + 4) * scale);
  canvas.style.width = `${canvas.width / scale}px`;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.translate(MARGIN, MARGIN);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.fillStyle = NOT_TRIED;
  pen.fillRect(0, 0, size, size);
  drawAxes(pen, map);
  // Failures come last and larger, so that none is lost among 500 nodes.
  for (const cell of [...map.cells].sort((a, b) => Boolean(a[2]) - Boolean(b[2]))) {
    const value = metric ? cell[metric.place] : null;
    if (!cell[2] && value === null) continue;
    const width = Math.max(side - (side > 6), cell[2] ? 2 * LEAST_DOT : LEAST_DOT);
    const inset = Math.min(0, (side - width) / 2);
    for (const [x, y] of [[cell[0], cell[1]], [cell[1], cell[0]]]) {
      pen.fillStyle = cell[2] ? FAILED : shade(value / top);
      pen.fillRect(x * side + inset, y * side + inset, width, width);
      if (side < 28) continue;
      pen.fillStyle = cell[2] || value / top > 0.4 ? "#fff" : INK;
      pen.textAlign = "center";
      pen.fillText(cell[2] ? "\u2715" : figure(value), (x + 0.5) * side, (y + 0.5) * side);
    }
  }
}

function describe(map, x, y) {
  const side = sideOf(map), reach = Math.max(0.5, 4 / side);
  const name = (position) => {
    const [node, inSwitch, port, verdict] = map.links[position];
    return `${node}${inSwitch ? `, port ${port} of ${inSwitch}` : ""}: ${verdict}`;
  };
  const [column, row] = [x / side - 0.5, y / side - 0.5];
  const away = (a, b) => Math.max(Math.abs(a - column), Math.abs(b - row));
  const distance = (cell) => Math.min(away(cell[0], cell[1]), away(cell[1], cell[0]));
  const [cell] = map.cells
    .filter((candidate) => distance(candidate) <= reach)
    .sort((a, b) => Boolean(b[2]) - Boolean(a[2]) || distance(a) - distance(b));
  if (!cell) {
    const positions = new Set([Math.round(row), Math.round(column)].filter((at) => map.links[at]));
    return [...[...positions].map(name), positions.size > 1 ? "This pair was not tried." : ""].join("\n");
  }
  const figures = METRICS.filter((metric) => cell[metric.place] !== null)
    .map((metric) => `${metric.name} ${figure(cell[metric.place])} ${metric.unit}`);
  return [name(cell[0]), name(cell[1]), cell[2], figures.join(", ")].filter(Boolean).join("\n");
}

function addMap(map) {
  const frame = add(document.getElementById("maps"), "figure"), tip = document.getElementById("tip");
  const failed = map.cells.filter((cell) => cell[2]).length;
  const outcome = `${failed} of ${map.cells.length} pairs failed`;
  add(add(frame, "figcaption", map.rail), "span", failed ? outcome : "");
  map.canvas = add(frame, "canvas");
  map.canvas.setAttribute("role", "img");
  map.canvas.setAttribute("aria-label", `Rail ${map.rail}: ${outcome}`);
  map.canvas.onmousemove = (event) => {
    tip.textContent = describe(map, event.offsetX - MARGIN, event.offsetY - MARGIN).trim();
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  };
  map.canvas.onmouseleave = () => (tip.hidden = true);
}

const legend = document.getElementById("legend");
const chooser = add(add(legend, "label", "Shade by "), "select");
for (const metric of METRICS) add(chooser, "option", metric.name);
const ramp = add(legend, "span", "0"), bar = add(ramp, "i"), rampTop = add(ramp, "span");
bar.className = "ramp";
bar.style.background = `linear-gradient(to right, ${shade(0)}, ${shade(1)})`;
for (const [colour, text] of [
  [FAILED, "failed pair; at the edge, a blamed link"],
  [UNTESTED, "untested link"],
  [NOT_TRIED, "pair not tried"],
]) {
  const entry = add(legend, "span");
  add(entry, "i").style.background = colour;
  entry.append(text);
}
add(legend, "span", "Lines divide switches.");
maps.forEach(addMap);
chooser.onchange = () => {
  const metric = METRICS[chooser.selectedIndex], top = topOf(metric);
  rampTop.textContent = metric ? `${figure(top)} ${metric.unit}` : "";
  for (const map of maps) draw(map, metric, top);
};
chooser.onchange();
