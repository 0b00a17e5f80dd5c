"use strict";
// Names reach the page only as text nodes. Only the pictures on show, and those of the next scene, are loaded.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const stage = byId("stage");
const metrics = Object.keys(data.lowerBetter);
const count = data.methods.length;
const MOST_ZOOM = 64; // screen pixels to a pixel
const state = {
  scene: Math.min(Math.max(parseInt(location.hash.slice(1)) || 1, 1), data.scenes.length) - 1,
  left: 0,
  right: data.scenes[0].maps.length ? count - 1 : Math.min(1, count - 1),
  view: "wipe",
  wipe: 50,
  gain: 4,
  map: -1,
  boxes: true,
  zoom: null, // null fits
  centre: [0.5, 0.5], // as shares of the picture
};
let listed = [];

const scene = () => data.scenes[state.scene];
const address = (of, index) => `${data.pictures}/${of.number}-${index}.png`;
const fullSize = () => [0, 1].map((axis) => Math.max(...scene().sizes.map((size) => size[axis])));
const shownMethods = () => (state.view === "side" ? [...data.methods.keys()] : [state.left, state.right]);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function picture(index, className = "") {
  const [width] = fullSize();
  const size = scene().sizes[index] ?? scene().sizes[count - 1];
  // A low-resolution source is enlarged to match. A picture that was only cropped is not stretched.
  const scale = Math.round(width / size[0]);
  const alt = data.methods[index] ?? scene().maps[index - count];
  const made = element("img", { src: address(scene(), index), alt, className, decoding: "sync" });
  made.area = [0, 0, size[0] * scale, size[1] * scale];
  return made;
}

function pane(label, pictures, annotated) {
  const sheet = element("div", { className: "sheet" }, ...pictures);
  if (annotated && state.map >= 0) {
    sheet.append(picture(count + state.map, "map"));
    label += `, under ${scene().maps[state.map]}`;
  }
  for (const { box, winner } of state.boxes && state.view !== "difference" ? scene().faces : []) {
    sheet.append(element("div", { className: "box", area: box }, element("span", {}, winner)));
  }
  return element("div", { className: "pane" }, sheet, element("span", { className: "tag" }, label));
}

function drawPanes() {
  const single = (index) => pane(data.methods[index], [picture(index)], index === state.right);
  const label = `${data.methods[state.left]} \u2212 ${data.methods[state.right]}, \u00d7${state.gain}`;
  const panes = {
    wipe: () => [single(state.right), pane(data.methods[state.left], [picture(state.left)]), element("div", { id: "handle" })],
    flip: () => [single(state.right)],
    side: () => shownMethods().map(single),
    difference: () => [pane(label, [picture(state.left), picture(state.right, "subtracted")])],
  }[state.view]();
  if (state.view === "difference") panes[0].firstChild.style.filter = `brightness(${state.gain})`;
  const columns = state.view !== "side" ? 1 : count <= 3 ? count : Math.ceil(Math.sqrt(count));
  stage.className = state.view;
  stage.style.gridTemplateColumns = `repeat(${columns}, 1fr)`;
  stage.replaceChildren(...panes);
}

// Screen pixels to a pixel. All panes have one size, and share this and the centre.
function zoom() {
  const [width, height] = fullSize();
  const { clientWidth, clientHeight } = stage.firstChild;
  return state.zoom ?? Math.min(clientWidth / width, clientHeight / height) * devicePixelRatio;
}

function place() {
  const scale = zoom() / devicePixelRatio;
  const room = [stage.firstChild.clientWidth, stage.firstChild.clientHeight];
  const [left, top] = fullSize().map(
    (size, axis) => Math.round((room[axis] / 2 - state.centre[axis] * size * scale) * devicePixelRatio) / devicePixelRatio,
  );
  for (const part of stage.querySelectorAll(".sheet > *")) {
    const [x0, y0, x1, y1] = part.area.map((value) => value * scale);
    Object.assign(part.style, { left: `${left + x0}px`, top: `${top + y0}px`, width: `${x1 - x0}px`, height: `${y1 - y0}px` });
  }
  stage.style.imageRendering = zoom() >= 1 && state.zoom !== null ? "pixelated" : "auto";
  if (state.view === "wipe") {
    stage.children[1].style.clipPath = `inset(0 ${100 - state.wipe}% 0 0)`;
    byId("handle").style.left = `${state.wipe}%`;
  }
  byId("wipe").value = state.wipe;
  byId("zoom").value = `${Math.round(zoom() * 100)}%`;
}

function drawScores(table, caption, rows) {
  table.hidden = !metrics.length;
  const heads = metrics.map((name) => `${name} ${data.lowerBetter[name] ? "\u2193" : "\u2191"}`);
  const cell = (row, name) => {
    const best = Math[data.lowerBetter[name] ? "min" : "max"](...rows.map((other) => other[name]).filter(Number.isFinite));
    return element("td", { className: row[name] === best ? "best" : "" }, row[name]?.toPrecision(4) ?? "\u2013");
  };
  table.replaceChildren(
    element("caption", {}, caption),
    element("tr", {}, ...["Method", ...heads].map((text) => element("th", { scope: "col" }, text))),
    ...rows.map((row, index) =>
      element("tr", {}, element("th", { scope: "row" }, `${index + 1} ${data.methods[index]}`), ...metrics.map((name) => cell(row, name))),
    ),
  );
}

// Only a method with a score for every scene has a mean, so that all means are over the same images.
function means() {
  return data.methods.map((_, index) => {
    const totals = metrics.map((name) => [name, data.scenes.reduce((sum, of) => sum + of.scores[index][name], 0)]);
    return Object.fromEntries(totals.filter(([, total]) => Number.isFinite(total)).map(([name, total]) => [name, total / data.scenes.length]));
  });
}

function update(changes = {}) {
  Object.assign(state, changes);
  drawPanes();
  place();
  drawScores(byId("scores"), "This image", scene().scores);
  for (const id of ["left", "right", "gain", "map"]) byId(id).value = state[id];
  for (const button of document.querySelectorAll("[data-view]")) button.ariaPressed = button.dataset.view === state.view;
  byId("scenes").value = state.scene;
  byId("boxes").checked = state.boxes;
  byId("wipe-control").hidden = state.view !== "wipe";
  byId("gain-control").hidden = state.view !== "difference";
  byId("name").textContent = `${scene().name} (${state.scene + 1} of ${data.scenes.length}, ${fullSize().join("\u00d7")})`;
  history.replaceState(null, "", `#${state.scene + 1}`);
  const next = data.scenes[listed[listed.indexOf(state.scene) + 1]];
  for (const index of shownMethods()) for (const of of next ? [scene(), next] : [scene()]) new Image().src = address(of, index);
}

function list() {
  const words = byId("filter").value.toLowerCase();
  listed = [...data.scenes.keys()].filter((index) => data.scenes[index].name.toLowerCase().includes(words));
  const options = document.createDocumentFragment();
  for (const index of listed) options.append(new Option(data.scenes[index].name, index));
  byId("scenes").replaceChildren(options);
  update(listed.length && !listed.includes(state.scene) ? { scene: listed[0] } : {});
}

function step(by) {
  if (listed.length) update({ scene: listed.at((listed.indexOf(state.scene) + by) % listed.length) });
}

function pan(...pixels) {
  const scale = zoom() / devicePixelRatio;
  state.centre = fullSize().map((size, axis) => Math.min(Math.max(state.centre[axis] + pixels[axis] / scale / size, 0), 1));
  place();
}

// What is at `offset` from the middle of a pane stays there.
function zoomTo(wanted, offset = [0, 0]) {
  const before = zoom();
  state.zoom = Math.min(Math.max(wanted, 1 / 64), MOST_ZOOM);
  pan(...offset.map((pixels) => pixels * (state.zoom / before - 1)));
}

function moveWipe(percent) {
  state.wipe = Math.min(Math.max(percent, 0), 100);
  place();
}

const zoomIn = () => zoomTo(2 ** (Math.floor(Math.log2(zoom())) + 1));
const zoomOut = () => zoomTo(2 ** (Math.ceil(Math.log2(zoom())) - 1));
const fit = () => update({ zoom: null, centre: [0.5, 0.5] });
const swap = () => update({ left: state.right, right: state.left });
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = {
  w: () => update({ view: "wipe" }),
  f: () => update({ view: "flip" }),
  s: () => update({ view: "side" }),
  d: () => update({ view: "difference" }),
  m: () => update({ right: (state.right + 1) % count }),
  o: () => update({ map: ((state.map + 2) % (scene().maps.length + 1)) - 1 }),
  b: () => update({ boxes: !state.boxes }),
  a: () => zoomTo(1),
  x: swap,
  " ": swap,
  "[": () => moveWipe(state.wipe - 5),
  "]": () => moveWipe(state.wipe + 5),
  "+": zoomIn,
  "=": zoomIn,
  "-": zoomOut,
  0: fit,
  "/": () => byId("filter").focus(),
};

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target === byId("filter")) return void (["Enter", "Escape"].includes(key) && stage.focus());
  const ownKey = key === " " ? target.matches("button, summary, input, header select") : key in ARROWS && target.matches("header select, #wipe");
  if (ownKey || ((event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph"))) return;
  const digit = Number(/^(?:Digit|Numpad)([1-9])$/.exec(event.code)?.[1]);
  if (key in ARROWS) event.shiftKey ? pan(...ARROWS[key].map((way) => way * 60)) : step(ARROWS[key][0] + ARROWS[key][1]);
  else if (Object.hasOwn(KEYS, key)) KEYS[key]();
  else if (digit <= count) update({ [event.shiftKey ? "left" : "right"]: digit - 1 });
  else return;
  event.preventDefault();
});

stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  const box = (event.target.closest(".pane") ?? stage).getBoundingClientRect();
  const offset = [event.clientX - box.x - box.width / 2, event.clientY - box.y - box.height / 2];
  zoomTo(zoom() * 2 ** (-event.deltaY / (event.deltaMode ? 9 : 300)), offset);
}, { passive: false });

stage.onpointerdown = (down) => {
  let last = down;
  const wiping = down.target.id === "handle";
  stage.setPointerCapture(down.pointerId);
  stage.onpointermove = (event) => {
    if (wiping) moveWipe((100 * (event.clientX - stage.getBoundingClientRect().x)) / stage.clientWidth);
    else pan(last.clientX - event.clientX, last.clientY - event.clientY);
    last = event;
  };
};
stage.onlostpointercapture = () => (stage.onpointermove = null);

for (const id of ["left", "right"]) byId(id).append(...data.methods.map((name, index) => new Option(name, index)));
byId("map").append(new Option("none", -1), ...scene().maps.map((name, index) => new Option(name, index)));
byId("map-control").hidden = !scene().maps.length;
byId("boxes-control").hidden = !data.scenes.some((of) => of.faces.length);
for (const id of ["left", "right", "gain", "map"]) byId(id).onchange = (event) => update({ [id]: Number(event.target.value) });
for (const button of document.querySelectorAll("[data-view]")) button.onclick = () => update({ view: button.dataset.view });
byId("scenes").onchange = (event) => update({ scene: Number(event.target.value) });
byId("boxes").onchange = (event) => update({ boxes: event.target.checked });
byId("wipe").oninput = (event) => moveWipe(Number(event.target.value));
byId("filter").oninput = list;
byId("in").onclick = zoomIn;
byId("out").onclick = zoomOut;
byId("fit").onclick = fit;
byId("actual").onclick = KEYS.a;
drawScores(byId("means"), `Mean of ${data.scenes.length}`, means());
byId("means").hidden ||= data.scenes.length === 1;
list();
new ResizeObserver(place).observe(stage);
