const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children) made.append(child);
  return made;
}

// Keeps the values of some controls in the address, so that Back, a reload and a copied link all
// show the same. Left to itself, a browser would restore the controls but not what they draw.
class Address {
  constructor(ids) {
    this.defaults = ids.map((id) => [id, byId(id).value]);
    for (const control of document.querySelectorAll("input, select")) control.autocomplete = "off";
  }

  read() {
    const values = new URLSearchParams(location.hash.slice(1));
    for (const [id, usual] of this.defaults) {
      byId(id).value = values.get(id) ?? usual;
      if (byId(id).selectedIndex === -1) byId(id).value = usual;
    }
  }

  // Such as #anchor&layer=2.
  hash(anchor) {
    const changed = this.defaults.filter(([id, usual]) => byId(id).value !== usual);
    const values = new URLSearchParams(changed.map(([id]) => [id, byId(id).value]));
    return `#${anchor}${changed.length ? "&" : ""}${values}`;
  }

  write(anchor) {
    history.replaceState(null, "", this.hash(anchor));
  }
}
