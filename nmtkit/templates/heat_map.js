// Draws one sentence at a time. Users' text enters the page as text nodes only.

const sentences = [...document.querySelectorAll(".sentence")].map(each => JSON.parse(each.text));
const HINT = "Point at a word to see its links, and click to pin it. Or Tab to a sentence, and use the arrow keys.";
const SIDES = ["source", "target"];
const NOWHERE = [null, null];
const LINKED_PERCENT = 10;
let current = 0;
let shown = null; // The view on display, with its shares as rows of percentages.
let drawings = 0;
let pinned = null; // A column and a row, either of which may be null.
let address = null;

function tinted(node, percent) {
  node.style.setProperty("--share", `${percent}%`);
  return node;
}

function placed(node, area) {
  node.style.gridArea = area;
  return node;
}

function fill(id, nodes) {
  const fragment = new DocumentFragment();
  for (const node of nodes) fragment.append(node);
  byId(id).replaceChildren(fragment);
}

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// A unit is [text, number of tokens, whether a space follows].
const owners = units => units.flatMap(([, tokens], unit) => Array(tokens).fill(unit));

async function alignmentShares(view) {
  const percents = await unpack(view.shares), width = view.columns.length;
  return view.rows.map((_, row) => percents.subarray(row * width, (row + 1) * width));
}

// A unit's attention is the mean over its own tokens, and the sum over those that it looks at.
async function attentionShares(sentence, view, layer) {
  const percents = await unpack(sentence.attention), [, heads, steps, tokens] = sentence.shape;
  const head = +byId("head").value, late = +(byId("step").value === "reading");
  const chosen = head ? [head - 1] : [...Array(heads).keys()];
  const shares = view.rows.map(() => new Float32Array(view.columns.length));
  const columns = owners(view.columns);
  owners(view.rows).forEach((row, step) => {
    for (const each of chosen) {
      const first = (((layer - 1) * heads + each) * steps + step + late) * tokens;
      columns.forEach((column, token) => {
        shares[row][column] += percents[first + token] / chosen.length / view.rows[row][1];
      });
    }
  });
  return shares.map(row => row.map(share => Math.min(100, Math.round(share))));
}

async function draw() {
  const sentence = sentences[current], view = sentence[byId("grain").value];
  const layer = +byId("layer").value, drawing = ++drawings;
  document.body.ariaBusy = true;
  const shares = view
    && await (layer ? attentionShares(sentence, view, layer) : alignmentShares(view));
  if (drawing !== drawings) return;
  const sameWords = view && view.rows === shown?.rows;
  shown = view ? { ...view, shares } : null;
  byId("line").value = sentence.line;
  byId("previous").disabled = current === 0;
  byId("next").disabled = current === sentences.length - 1;
  byId("head").disabled = byId("step").disabled = !layer;
  byId("place").textContent = sentence.title;
  byId("scroll").hidden = !view;
  SIDES.forEach((id, side) => {
    byId(id).dir = sentence.directions[side];
    fill(id, view ? runningText(side ? view.rows : view.columns) : [sentence.texts[side]]);
  });
  if (view) drawMap(sentence.directions[0], layer);
  if (!sameWords) byId("scroll").scrollTo(sentence.directions[0] === "rtl" ? byId("map").offsetWidth : 0, 0);
  pin(sameWords ? pinned : null);
  document.body.ariaBusy = false;
}

function runningText(units) {
  const className = byId("grain").value === "subwords" ? "split" : "";
  // Tab stops once in each sentence.
  return units.flatMap(([text, , space], unit) =>
    [Object.assign(element("span", className, text), { tabIndex: unit ? -1 : 0 }), space ? " " : ""]);
}

function drawMap(direction, layer) {
  const { columns, rows, shares, probabilities, marks } = shown;
  const label = ([text]) => element("div", "", element("bdi", "", text));
  byId("map").classList.toggle("dense", Math.max(columns.length, rows.length) > 28);
  byId("columns").dir = byId("cells").dir = direction;
  fill("columns", columns.map(label));
  fill("rows", rows.map(label));
  fill("doubts", probabilities.map(percent => tinted(element("div", ""), 100 - percent)));
  const cells = shares.flatMap((row, y) => [...row].flatMap((share, x) =>
    share ? tinted(placed(element("i", "cell"), `${y + 1}/${x + 1}`), share) : []));
  // The links belong to the alignment, but gold ones help to judge any head.
  const signs = marks.filter(([, , kind]) => !layer || kind !== "link")
    .map(([x, y, kind]) => placed(element("i", `mark ${kind}`), `${y + 1}/${x + 1}`));
  fill("cells", [...cells, ...signs]);
  byId("cells").style.gridTemplate =
    `repeat(${rows.length}, var(--cell)) / repeat(${columns.length}, var(--cell))`;
  fitLabels();
}

// Slanted labels read better, but in a map that scrolls they would run out of sight.
function fitLabels() {
  const map = byId("map");
  map.classList.remove("upright");
  byId("corner").style.width = `${byId("rows").getBoundingClientRect().width}px`;
  const upright = map.classList.toggle("upright", map.offsetWidth > byId("scroll").clientWidth);
  const widths = [...byId("columns").querySelectorAll("bdi")].map(each => each.offsetWidth);
  byId("columns").style.height = `${(upright ? 1 : 0.77) * Math.max(...widths) + 16}px`;
}

const nodesOf = (side, unit) =>
  (side ? ["target", "rows"] : ["source", "columns"]).map(id => byId(id).children[unit]);

const sharesOf = (side, unit) => side ? [...shown.shares[unit]] : shown.shares.map(row => row[unit]);

// Shows the links of a source word, of a target word, or with both, their cell.
function point(column, row) {
  for (const node of document.querySelectorAll(".lit, .pointed")) {
    node.classList.remove("lit", "pointed");
  }
  for (const node of document.querySelectorAll(".beam, #threads path")) node.remove();
  byId("readout").textContent = shown ? HINT : sentences[current].note;
  if (!shown || (column === null && row === null)) return;
  [column, row].forEach((unit, side) => {
    if (unit === null) return;
    nodesOf(side, unit).forEach(node => node.classList.add("pointed"));
    const area = side ? `${unit + 1}/1/auto/-1` : `1/${unit + 1}/-1`;
    byId("cells").prepend(placed(element("i", "beam"), area));
  });
  const side = +(row !== null), own = side ? row : column;
  const shares = sharesOf(side, own);
  const partners = [...shares.keys()]
    .filter(unit => side && column !== null ? unit === column : shares[unit] >= LINKED_PERCENT)
    .sort((first, second) => shares[second] - shares[first]);
  for (const unit of partners) {
    nodesOf(1 - side, unit).forEach(node => tinted(node, shares[unit]).classList.add("lit"));
    thread(...(side ? [unit, own] : [own, unit]), shares[unit]);
  }
  const word = (units, unit) => element("bdi", "", units[unit][0]);
  const [here, there] = side ? [shown.rows, shown.columns] : [shown.columns, shown.rows];
  fill("readout", [
    word(here, own),
    side ? ` (probability ${shown.probabilities[row]}%): ` : ": ",
    ...partners.flatMap((unit, n) => [n ? ", " : "", word(there, unit), ` ${shares[unit]}%`]),
    partners.length ? "" : "no link",
    pinned ? " · Pinned; click again or press Esc." : "",
  ]);
}

// A pinned word keeps its links wherever the pointer goes, and through every layer and head.
function pin(place) {
  pinned = place;
  byId("texts").classList.toggle("pinned", Boolean(place));
  point(...(place ?? NOWHERE));
}

const placeOf = (side, unit) => side ? [null, unit] : [unit, null];

function strongestPartner(side, unit) {
  const shares = sharesOf(side, unit);
  return shares.indexOf(Math.max(...shares));
}

// Scrolls the map, and not the page, to a word's strongest link.
function reveal(side, unit) {
  const partner = strongestPartner(side, unit), frame = byId("scroll").getBoundingClientRect();
  const [column, row] = (side ? [partner, unit] : [unit, partner])
    .map((own, axis) => nodesOf(axis, own)[1].getBoundingClientRect());
  const corner = byId("corner").getBoundingClientRect();
  byId("scroll").scrollBy(
    column.left - (corner.right + frame.right) / 2, row.top - (corner.bottom + frame.bottom) / 2);
}

function thread(column, row, percent) {
  const frame = byId("texts").getBoundingClientRect();
  const [from, to] = [column, row].map((unit, side) => {
    const box = nodesOf(side, unit)[0].getBoundingClientRect();
    return [box.x + box.width / 2 - frame.x, (side ? box.top : box.bottom) - frame.y];
  });
  const middle = (from[1] + to[1]) / 2;
  const path = document.createElementNS(byId("threads").namespaceURI, "path");
  path.setAttribute("d", `M${from} C${from[0]},${middle} ${to[0]},${middle} ${to}`);
  path.style.opacity = percent / 100;
  byId("threads").append(path);
}

function go(number) {
  if (!sentences[number]) return;
  current = number;
  sayFound("", false);
  draw();
  address.write(sentences[number].anchor);
}

function followAddress() {
  const [wanted] = location.hash.split("&");
  const named = ({ anchor }) => `#${anchor}-`.startsWith(`${wanted}-`);
  current = Math.max(0, sentences.findIndex(named));
  address.read();
  draw();
}

function find() {
  const wanted = byId("find").value.normalize().toLowerCase();
  if (!wanted) return;
  const hits = [...sentences.keys()]
    .filter(number => sentences[number].texts.some(text => text.toLowerCase().includes(wanted)));
  const next = Math.max(0, hits.findIndex(number => number > current));
  go(hits[next]);
  sayFound(hits.length ? `${next + 1} of ${hits.length}` : "Not found", !hits.length);
}

function sayFound(text, failed) {
  byId("found").textContent = text;
  byId("find").setCustomValidity(failed ? text : "");
}

function cellAt({ clientX, clientY }) {
  const box = byId("cells").getBoundingClientRect();
  const unitAt = (share, { length }) => Math.max(0, Math.min(length - 1, (share * length) | 0));
  const across = byId("cells").dir === "rtl" ? box.right - clientX : clientX - box.left;
  const down = clientY - box.top;
  return [unitAt(across / box.width, shown.columns), unitAt(down / box.height, shown.rows)];
}

const unitIn = (id, node) => [...byId(id).children].findIndex(child => child.contains(node));

function followPointer() {
  const hover = place => pinned || point(...place);
  const toggle = place => pin(String(place) === String(pinned) ? null : place);
  const sides = { source: 0, columns: 0, target: 1, rows: 1, doubts: 1 };
  for (const [id, side] of Object.entries(sides)) {
    const onWord = act => ({ target }) => {
      const unit = unitIn(id, target);
      if (unit >= 0) act(unit);
    };
    byId(id).onpointerover = onWord(unit => hover(placeOf(side, unit)));
    byId(id).onclick = onWord(unit => {
      toggle(placeOf(side, unit));
      if (pinned && SIDES.includes(id)) reveal(side, unit);
    });
  }
  byId("cells").onpointermove = event => hover(cellAt(event));
  byId("cells").onclick = event => toggle(cellAt(event));
  byId("texts").onpointerleave = byId("map").onpointerleave = () => hover(NOWHERE);
}

// In a sentence the arrows go from word to word, and up or down to the word's strongest link. In
// the map they scroll it, and elsewhere they go from sentence to sentence.
function followKeys() {
  const select = (side, unit) => {
    const word = byId(SIDES[side]).children[unit];
    if (!word) return;
    for (const each of byId(SIDES[side]).children) each.tabIndex = each === word ? 0 : -1;
    word.focus();
    pin(placeOf(side, unit));
    reveal(side, unit);
  };
  SIDES.forEach((id, side) => byId(id).addEventListener("focusin", ({ target }) => {
    if (target.matches(":focus-visible")) select(side, unitIn(id, target)); // Not by a click.
  }));
  document.onkeydown = event => {
    const { key, target, altKey, ctrlKey, metaKey } = event;
    if (altKey || ctrlKey || metaKey || target.matches("input, select")) return;
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const side = SIDES.findIndex(id => byId(id).contains(target));
    if (key === "Escape") {
      pin(null);
      target.blur();
    } else if (side >= 0) {
      const text = byId(SIDES[side]), unit = unitIn(text.id, target);
      if (step) select(side, unit + (text.dir === "rtl" ? -step : step));
      else if (key === "Home" || key === "End") select(side, key === "End" ? text.children.length - 1 : 0);
      else if (key === (side ? "ArrowUp" : "ArrowDown")) select(1 - side, strongestPartner(side, unit));
      else return;
      event.preventDefault();
    } else if (step && !(target.id === "scroll" && target.scrollWidth > target.clientWidth)) {
      go(current + step);
    }
  };
}

function setUp() {
  const [layers, heads] = sentences.find(each => each.shape)?.shape ?? [0, 0];
  for (let n = 1; n <= layers; n++) byId("layer").add(new Option(`Attention, layer ${n}`, n));
  for (let n = 1; n <= heads; n++) byId("head").add(new Option(`Head ${n}`, n));
  const grain = start.subwords ? "subwords" : "words";
  const chosen = { layer: start.layer ?? 0, head: start.head ?? 0, step: start.step, grain };
  for (const [id, value] of Object.entries(chosen)) {
    Object.assign(byId(id), { value: value ?? "writing", onchange: () => go(current) });
  }
  address = new Address(Object.keys(chosen));
  byId("count").textContent = `of ${sentences.at(-1).line}`;
  byId("previous").onclick = () => go(current - 1);
  byId("next").onclick = () => go(current + 1);
  byId("line").onchange = ({ target }) => {
    const wanted = +target.value, number = sentences.findIndex(each => each.line >= wanted);
    // Stepping down from the line after a blank one must not land on it again.
    const stuck = number === current && wanted < sentences[current].line;
    go(number < 0 ? sentences.length - 1 : Math.max(0, number - stuck));
  };
  byId("find").onkeydown = ({ key }) => {
    if (key === "Enter") find();
  };
  byId("find").oninput = () => sayFound("", false);
  followPointer();
  followKeys();
  window.onresize = () => {
    if (shown) fitLabels();
    pin(pinned); // The words have moved under their threads.
  };
  window.onhashchange = followAddress;
  document.querySelector("nav").hidden = false;
  followAddress();
}

if (sentences.length) setUp();
