// Labels that the browser holds under other keys: those of earlier releases' pages, and of this page before it was moved.
// They may be another project's, so they are only offered, and are never changed where they lie.
"use strict";

const pathOfLink = new Map([...images.values()].map(({ link, path }) => [link, path]));

function pathOf(link) {
  if (pathOfLink.has(link) || !link.startsWith("file:")) return pathOfLink.get(link) ?? link;
  const path = link.replace(/^file:(\/\/(?=\/))?(\/(?=[A-Za-z]:))?/, "");
  try {
    return decodeURIComponent(path);
  } catch {
    return path.replace(/%([0-9A-F]{2})/g, (_, hex) => String.fromCharCode(parseInt(hex, 16) + (hex < "80" ? 0 : 0xdc00)));
  }
}

// All pages of one model shared these keys: "MODEL IMAGE" for a label, "MODEL group N" for a name, "MODEL group N IMAGE" for a tick.
function foundByModel() {
  const stored = new Map(Store.under("bdkeras ")), found = new Map();
  for (const [key, text] of stored) {
    const [, model, group, link] = key.match(/^(no model|\S+) (group -?\d+ )?[0-9a-f]+ (\S+:.*)$/s) ?? [];
    const label = link && (group ? stored.get(`${model} ${group.trim()}`) : text)?.trim();
    if (!label) continue;
    const labels = found.get(model) ?? found.set(model, new Map()).get(model);
    if (!group || !labels.has(pathOf(link))) labels.set(pathOf(link), label);
  }
  const source = (model) => `An earlier version of bdkeras stored, for pages with ${model === "no model" ? model : `the model ${model}`},`;
  return [...found].map(([model, labels]) => ({ source: source(model), labels: [...labels], isRelated: model === data.model }));
}

// Before that, a gallery stored its labels by their images' numbers, which replaced.py has read from that page.
function foundByNumber() {
  const replaced = JSON.parse(one("#replaced")?.textContent ?? "null");
  if (!replaced) return [];
  const { model, paths, grouped } = replaced, groupOf = new Map(grouped);
  const text = new Map(Store.under("bdkeras ")).get(`${model} ${hash(JSON.stringify([paths, [...groupOf]]))}`);
  const { names = {}, own = {}, unticked = {} } = JSON.parse(text ?? "{}");
  const labelOf = (number) => own[number]?.trim() || (!unticked[number] && names[groupOf.get(number)]?.trim());
  const labels = paths.map((path, number) => [path, labelOf(number)]).filter(([, label]) => label);
  return [{ source: "An earlier version of this page stored", labels, isRelated: true }];
}

function foundElsewhere() {
  const found = new Map();
  for (const [key, text] of Store.under(PAGE_PREFIX)) {
    const [, place, path] = key.match(/^(\S+) label (.*)$/s) ?? [];
    if (!place || place === location.pathname) continue;
    (found.get(place) ?? found.set(place, []).get(place)).push([path, JSON.parse(text).label]);
  }
  return [...found].map(([place, labels]) => ({ source: `This page, when it was at ${pathOf(`file://${place}`)}, stored`, labels }));
}

function offer({ source, labels, key, here }) {
  const dismiss = () => (choices.store.set(key, true), draw());
  const rows = labels.map(([path, label]) => ({ path, label: choices.named(label) ?? label }));
  const words = `${source} ${counted(labels.length, "label")}: ${inWords(totalsOf(rows.map(({ label }) => label)))}. They may be another project's.`;
  const buttons = [
    ...(here.length ? [button(`Take the ${count(here.length)} on this page`, () => choices.take(here))] : []),
    button(`Download all ${count(labels.length)}`, () => saveLabels("earlier-labels.csv", rows)),
    button("Dismiss", dismiss),
  ];
  return notice(element("span", {}, words), element("span", {}, ...buttons.flatMap((each) => [each, " "])));
}

const finds = [...foundByModel(), ...foundByNumber(), ...foundElsewhere()]
  .filter(({ labels, isRelated }) => labels.some(([path]) => isRelated || images.has(path)))
  .map((find) => ({ ...find, key: `dismissed ${hash(JSON.stringify([...find.labels].sort()))}` }));

drawers.push(() => {
  const isOpen = ([path]) => images.has(path) && choices.labelOf(images.get(path)) === null;
  const offers = finds
    .filter(({ key }) => !choices.store.get(key))
    .map((find) => ({ ...find, here: find.labels.filter(isOpen) }))
    .filter(({ labels, here }) => here.length || labels.some(([path]) => !images.has(path)));
  drawIfChanged(one("#offers"), offers.map(({ key, here }) => [key, here.length]), () => offers.map(offer));
});
