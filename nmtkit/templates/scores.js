// Users' text enters the page only as text nodes.
const PAGE = 50;
const CONTROLS = ["search", "line", "system", "order", "filter"];
const address = new Address(CONTROLS);
const folded = (text) => text.normalize("NFC").toLowerCase();

const lines = LINES.map(([number, name, source, references, outputs]) => ({
  number, name, source, references,
  outputs: outputs.map(([text, value, veryBad, faults, missed, added]) =>
    ({ text, value, veryBad, faults, missed, added })),
}));

// How far a system is above the lowest or the highest of the others.
function lead(line, system, pick) {
  const others = line.outputs.filter((_, place) => place !== system).map((each) => each.value);
  return line.outputs[system].value - pick(...others);
}

const ORDERS = {
  worst: (line, system) => line.outputs[system].value,
  best: (line, system) => -line.outputs[system].value,
  behind: (line, system) => lead(line, system, Math.min),
  ahead: (line, system) => -lead(line, system, Math.max),
  longest: (line) => -(line.source || line.references[0]).length,
  line: (line) => line.number,
};

function passes(output, filter) {
  if (filter === "very_bad") return output.veryBad;
  if (filter === "any") return output.faults.length > 0;
  return filter === "all" || output.faults.includes(filter);
}

function mentions(line, query) {
  const texts = () => [line.name, line.source, ...line.references, ...line.outputs.map((each) => each.text)];
  return (line.searched ??= folded(texts().join("\n"))).includes(query);
}

// The stretches count code points, as Python does, where a JavaScript string counts UTF-16 units.
function marked(text, stretches = [], className = "") {
  const characters = Array.from(text), shown = element("div", "text");
  const part = (start, end) => characters.slice(start, end).join("");
  let done = 0;
  for (const [start, end] of stretches) {
    shown.append(part(done, start), element("mark", className, part(start, end)));
    done = end;
  }
  shown.append(part(done));
  shown.dir = "auto";
  return shown;
}

function draw(line, system) {
  const title = `Line ${line.number}` + (line.name && ` · ${line.name}`);
  const article = element("article", "", element("h3", "", title));
  const row = (label, text) => article.append(element("div", "label", label), element("div", "value"), text);
  if (line.source) row("source", marked(line.source));
  line.references.forEach((reference, place) =>
    row("reference", marked(reference, place ? [] : line.outputs[system].missed, "missed")));
  line.outputs.forEach((output, place) => {
    const text = marked(output.text, output.added);
    text.append(...output.faults.map((fault) => element("span", "fault", FAULTS[fault])));
    article.append(
      element("div", place === system ? "label chosen" : "label", SYSTEMS[place]),
      element("div", output.veryBad ? "value very-bad" : "value", output.value.toFixed(1)),
      text,
    );
  });
  return article;
}

let listed = [];

function whyNone() {
  const number = +byId("line").value;
  if (!byId("line").value) return "No sentence matches.";
  const exists = Number.isInteger(number) && number >= 1 && number <= LINE_COUNT;
  return exists ? `Line ${number} is blank.` : `There is no line ${number}; the last is ${LINE_COUNT}.`;
}

function showMore() {
  const list = byId("list"), system = byId("system").selectedIndex, shown = list.children.length;
  list.append(...listed.slice(shown, shown + PAGE).map((line) => draw(line, system)));
  byId("count").textContent = listed.length ? `${list.children.length} of ${listed.length} sentences` : whyNone();
  byId("more").hidden = list.children.length === listed.length;
}

function refresh() {
  const system = byId("system").selectedIndex, filter = byId("filter").value;
  const key = ORDERS[byId("order").value], query = folded(byId("search").value.trim());
  const number = byId("line").value;
  listed = lines
    .filter((line) => !number || line.number === +number)
    .filter((line) => passes(line.outputs[system], filter) && (!query || mentions(line, query)))
    .map((line) => [key(line, system), line])
    .sort((one, other) => one[0] - other[0])
    .map(([, line]) => line);
  byId("list").replaceChildren();
  showMore();
}

function sortTable(heading) {
  const body = heading.closest("table").tBodies[0], rising = heading.ariaSort !== "ascending";
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const figure = (row) => parseFloat(text(row).replace(/[,±]/g, "")) || 0;
  const names = new Intl.Collator(undefined, { numeric: true });
  const compare = heading.cellIndex
    ? (one, other) => figure(one) - figure(other)
    : (one, other) => names.compare(text(one), text(other));
  const rows = [...body.rows].sort((one, other) => (rising ? 1 : -1) * compare(one, other));
  for (const row of rows) body.append(row);
  for (const each of heading.parentNode.cells) each.ariaSort = null;
  heading.ariaSort = rising ? "ascending" : "descending";
}

// A line is found whatever was filtered before, and a filter is not held to that one line.
function onInput({ target }) {
  if (target.id === "line") [byId("search").value, byId("filter").value] = ["", "all"];
  else if (target.id !== "system") byId("line").value = "";
  refresh();
  address.write("sentences");
}

function followAddress() {
  address.read();
  refresh();
}

function followLink(event) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", this.id === "down" ? address.hash("sentences") : this.hash);
  followAddress();
  byId("sentences").scrollIntoView();
  byId("filter").focus({ preventScroll: true });
}

for (const id of CONTROLS) byId(id).oninput = onInput;
for (const link of document.links) link.onclick = followLink;
for (const heading of document.querySelectorAll("thead th")) heading.onclick = () => sortTable(heading);
byId("more").onclick = showMore;
window.onhashchange = followAddress;
followAddress();
// After Back or a reload the browser scrolls to where the reader was.
if (location.hash && performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  byId("sentences").scrollIntoView();
}
