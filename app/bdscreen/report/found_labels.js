// Labels that the browser holds under other keys: those of earlier releases' pages, and of this page before it was moved.
// They may be another project's, so they are only offered, and are never changed where they lie.
"use strict";

const pathOfLink = new Map([...images.values()].map(({ link, path }) => [link, path]));
const asLabels = (pairs) => [...pairs].map(([path, label]) => ({ path, label }));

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
  return [...found].map(([model, labels]) => ({ source: source(model), labels: asLabels(labels), isRelated: model === data.model }));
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
  return [{ source: "An earlier version of this page stored", labels: asLabels(labels), isRelated: true }];
}

function foundElsewhere(page) {
  const places = new Set(Store.under(prefixOf(page)).map(([key]) => key.split(" ", 1)[0]));
  places.delete(location.pathname);
  return [...places].map((place) => {
    const store = storeOf(page, place), stored = store.all("label");
    const labels = stored.map(([path, record]) => {
      return { path: movedPath(path, page), label: record.label, record: movedRecord(record, page), saved: store.get(`saved ${path}`) };
    });
    // By the stored paths, so that an offer stays settled when the page is written again.
    const key = keyOfOffer(stored.map(([path, { label }]) => ({ path, label })));
    return { source: `This page, when it was at ${pathOf(`file://${place}`)}, stored`, labels, key, isRelated: page !== data.page };
  });
}

function offer({ source, labels, key, open }) {
  const dismiss = () => (choices.store.set(key, true), draw());
  const rows = labels.map(({ path, label, record }) => ({ ...record, path, label: choices.named(label) ?? label }));
  const words = `${source} ${counted(labels.length, "label")}: ${inWords(totalsOf(rows.map(({ label }) => label)))}. They may be another project's.`;
  const where = open.every(({ path }) => images.has(path)) ? " on this page" : "";
  const take = () => choices.take(open, labels.every(({ record }) => record) ? key : null);
  const buttons = [
    ...(open.length ? [button(`Take the ${count(open.length)}${where}`, take)] : []),
    button(`Download all ${count(labels.length)}`, () => saveLabels("earlier-labels.csv", rows)),
    button("Dismiss", dismiss),
  ];
  return notice(element("span", {}, words), element("span", {}, ...buttons.flatMap((each) => [each, " "])));
}

const keyOfOffer = (labels) => `dismissed ${hash(JSON.stringify(labels.map(({ path, label }) => [path, label]).sort()))}`;
const finds = [...foundByModel(), ...foundByNumber(), ...[data.page, ...earlierPages].flatMap(foundElsewhere)]
  .filter(({ labels, isRelated }) => labels.some(({ path }) => isRelated || images.has(path)))
  .map((find) => ({ key: keyOfOffer(find.labels), ...find }));

drawers.push(() => {
  const offers = finds
    .filter(({ key }) => !choices.store.get(key))
    .map((find) => ({ ...find, open: find.labels.filter((each) => choices.canTake(each)) }))
    .filter(({ labels, open }) => open.length || labels.some(({ path, record }) => !record && !images.has(path)));
  drawIfChanged(one("#offers"), offers.map(({ key, open }) => [key, open.length]), () => offers.map(offer));
});
