"use strict";
const { survey, layout, runners } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const RUNNER_COLOURS = {
  cuda: "#c9ecc4", tensorrt: "#c6dcfb", onnxruntime: "#e2d3f7", numpy: "#cfeaec", fallback: "#ffd29c",
  control: "#fbf0b0", unsupported: "#f7b0aa", unplanned: "#e6e8ec", port: "#ffffff",
};
const PRECISION_COLOURS = { fp32: "#39465c", tf32: "#00695c", fp16: "#1565c0", bf16: "#6a1b9a", int8: "#ad1457" };
const precisionColour = (precision) => PRECISION_COLOURS[precision] ?? "#6b7280";
const MARGIN = 30;
const [boxWidth, boxHeight] = layout.box;
const [width, height] = layout.size.map((side) => side + 2 * MARGIN);
const view = byId("view"), graph = byId("graph");
const drawn = new Map(), edges = [];
let scale = 1, selected = null, matches = [];

// Children that are strings become text nodes, so nothing from the model is ever parsed as markup.
function html(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS(graph.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const heading = (text) => html("h2", {}, text);
const line = (...children) => html("p", {}, ...children);
const quiet = (text) => html("p", { className: "quiet" }, text);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const tail = (text, most) => (text.length > most ? `…${text.slice(1 - most)}` : text);
const typeOf = ({ dtype, shape }) => `${dtype ?? "unknown type"} ${shape ? `[${shape.join(", ")}]` : ""}`;
const runnerOf = (layer) => runners[layer.runner] + (layer.engine ? ` engine ${layer.engine}` : "");

function link(index) {
  const { op, name } = survey.layers[index], text = `${op} ${name}`;
  return drawn.has(index) ? html("button", { onclick: () => reveal(index) }, text) : text;
}

function groups(keyOf) {
  const found = new Map();
  survey.layers.forEach((layer, index) => {
    const key = keyOf(layer);
    if (key) (found.get(key) ?? found.set(key, []).get(key)).push(index);
  });
  return [...found];
}

function drawLayer(index, [x, y]) {
  const layer = survey.layers[index];
  const group = svg(
    "g",
    { class: `layer ${layer.reason ? "has-reason" : ""}`, transform: `translate(${x - boxWidth / 2} ${y - boxHeight / 2})` },
    svg("title", {}, [layer.name, runnerOf(layer), layer.reason].filter(Boolean).join("\n")),
    svg("rect", { class: "box", width: boxWidth, height: boxHeight, rx: 6, fill: RUNNER_COLOURS[layer.runner] }),
    svg("text", { class: "op", x: 8, y: 18 }, cut(layer.op, 13)),
    svg("text", { class: "name", x: 8, y: 35 }, tail(layer.name, 26)),
  );
  if (layer.precision) {
    group.append(
      svg("rect", { x: boxWidth - 42, y: 6, width: 37, height: 15, rx: 7, fill: precisionColour(layer.precision) }),
      svg("text", { class: "precision", x: boxWidth - 23.5, y: 17 }, cut(layer.precision, 6)),
    );
  }
  group.onclick = () => select(index);
  drawn.set(index, byId("layers").appendChild(group));
}

function drawEdge([from, to, points]) {
  const [start, ...rest] = points;
  const path = start ? `M${start}C${rest.join(" ")}` : `M${layout.centres[from]}L${layout.centres[to]}`;
  edges.push([from, to, byId("edges").appendChild(svg("path", { d: path, class: start ? "" : "long" }))]);
}

function select(index) {
  const layer = survey.layers[index];
  drawn.get(selected)?.classList.remove("selected");
  drawn.get((selected = index)).classList.add("selected");
  for (const [from, to, path] of edges) path.classList.toggle("touching", from === index || to === index);
  const readers = survey.layers.flatMap((each, at) => (each.inputs.some(({ source }) => source === index) ? [at] : []));
  const origin = ({ source }) => (source === null ? [", a constant"] : [" from ", link(source)]);
  const section = (title, lines) => (lines.length ? [heading(title), ...lines] : []);
  byId("details").replaceChildren(
    heading(layer.op),
    line(layer.name),
    quiet([runnerOf(layer), layer.precision].filter(Boolean).join(", ")),
    layer.reason && html("p", { className: "reason" }, layer.reason),
    ...section("Reads", layer.inputs.map((each) => line(typeOf(each).trim(), ...origin(each)))),
    ...section("Gives", layer.outputs.map((each) => line(typeOf(each)))),
    ...section("Read by", readers.map((at) => line(link(at)))),
  );
  byId("details").hidden = false;
  byId("details").parentElement.scrollTop = 0;
}

function centreOn(x, y) {
  view.scrollTo(x * scale - view.clientWidth / 2, y * scale - view.clientHeight / 2);
}

function zoom(wanted) {
  const frame = view.getBoundingClientRect(), picture = graph.getBoundingClientRect();
  const x = (frame.left + view.clientWidth / 2 - picture.left) / scale;
  const y = (frame.top + view.clientHeight / 2 - picture.top) / scale;
  scale = Math.min(3, Math.max(wanted, Math.min(1, view.clientHeight / height, view.clientWidth / width)));
  graph.setAttribute("width", width * scale);
  graph.setAttribute("height", height * scale);
  centreOn(x, y);
}

function reveal(index) {
  select(index);
  zoom(Math.max(scale, 0.8));
  centreOn(...layout.centres[index].map((place) => place + MARGIN));
}

function search(text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  matches = [];
  for (const [index, group] of drawn) {
    const layer = survey.layers[index];
    const facts = [layer.name, layer.op, runnerOf(layer), layer.precision, layer.reason].join(" ").toLowerCase();
    if (group.classList.toggle("match", words.length > 0 && words.every((word) => facts.includes(word)))) {
      matches.push(index);
    }
  }
  graph.classList.toggle("searching", words.length > 0);
  byId("matches").value = words.length ? "No match" : "";
  if (matches.length) showMatch(0);
}

function showMatch(position) {
  byId("matches").value = `${position + 1} of ${matches.length}`;
  reveal(matches[position]);
}

function legendLine(colour, text, count) {
  const swatch = html("span", { className: "swatch" });
  Object.assign(swatch.style, { background: colour, border: "1px solid #566074" });
  const find = () => search((byId("search").value = text));
  return line(swatch, html("button", { onclick: find }, text), ` ${count}`);
}

function fillSidebar() {
  const isWork = (layer) => layer.runner !== "port" && layer.runner !== "sizes";
  const hidden = survey.layers.length - drawn.size;
  byId("legend").append(
    heading("What runs it"),
    ...groups((layer) => isWork(layer) && layer.runner).map(([runner, all]) =>
      legendLine(RUNNER_COLOURS[runner], runners[runner], all.length)),
    hidden ? quiet(`${hidden} ops of shape arithmetic are not drawn.`) : "",
    edges.some(([, , path]) => path.matches(".long")) ? quiet("Long edges show when a layer is selected.") : "",
    heading("Precision"),
    ...groups((layer) => isWork(layer) && layer.precision).map(([precision, all]) =>
      legendLine(precisionColour(precision), precision, all.length)),
  );
  const reasons = groups((layer) => layer.reason);
  byId("fallbacks").append(heading(survey.problem ? "Unsupported" : "Fallbacks"), reasons.length ? "" : quiet("None."));
  for (const [reason, all] of reasons) {
    const list = html("details", { open: all.length <= 3 }, html("summary", {}, `${all.length} × ${reason}`));
    list.append(...all.map((index) => line(link(index))));
    byId("fallbacks").append(list);
  }
  const ports = (all) => all.map((port) => line(`${port.name}: ${typeOf(port)}`));
  byId("contents").append(
    heading("Inputs"), ...ports(survey.inputs),
    heading("Outputs"), ...ports(survey.outputs),
    heading("Weights"),
    ...Object.entries(survey.weights).map(([dtype, { elements, bytes }]) =>
      line(`${dtype}: ${elements.toLocaleString("en")} elements, ${(bytes / 1e6).toFixed(2)} MB`)),
    heading("Ops in the file"),
    line(Object.entries(survey.ops).map(([op, count]) => `${count}\u00a0×\u00a0${op}`).join(", ")),
  );
  if (survey.problem) {
    byId("problem").append(heading("It does not load"), line(survey.problem));
    byId("problem").hidden = false;
  }
}

document.title = byId("source").textContent = survey.source;
byId("setting").textContent = `${survey.precision}, ${survey.backend} backend, on ${survey.device}`;
graph.setAttribute("viewBox", `${-MARGIN} ${-MARGIN} ${width} ${height}`);
for (const [index, centre] of Object.entries(layout.centres)) drawLayer(Number(index), centre);
layout.edges.forEach(drawEdge);
fillSidebar();
zoom(1);
const topmost = Object.values(layout.centres).filter(([, y]) => y < view.clientHeight).map(([x]) => x);
centreOn(topmost.reduce((sum, x) => sum + x, 0) / topmost.length + MARGIN, 0);

byId("search").oninput = (event) => search(event.target.value);
byId("finder").onsubmit = (event) => {
  event.preventDefault();
  if (matches.length) showMatch((matches.indexOf(selected) + 1) % matches.length);
};
byId("smaller").onclick = () => zoom(scale / 1.5);
byId("larger").onclick = () => zoom(scale * 1.5);
byId("fit").onclick = () => zoom(0);
view.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") view.scrollBy(-event.movementX, -event.movementY);
};
view.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(scale * Math.exp(-event.deltaY / 300));
}, { passive: false });
