// The labels that are given on a page: keeping them, showing them on the cards, and saving them as a CSV.
"use strict";
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const data = JSON.parse(one("#data").textContent);
const NONE = "(none of these)";

// Each choice is stored under a key of its own, so that a reload loses none and two tabs never undo each other's.
const unstored = new Map();
const storageKey = (key) => `bdkeras ${data.scope} ${key}`;
function stored(key) {
  try {
    return unstored.get(key) ?? localStorage.getItem(storageKey(key)) ?? "";
  } catch {
    return "";
  }
}
function store(key, value) {
  try {
    value ? localStorage.setItem(storageKey(key), value) : localStorage.removeItem(storageKey(key));
    unstored.delete(key);
  } catch {
    unstored.set(key, value); // Some browsers give a local file no storage.
  }
}

const cards = all(".card[data-image]"), groups = all(".group");
const imageOf = (card) => data.images[card.dataset.image];
const hash = (text) => [...text].reduce((value, letter) => (Math.imul(value, 31) + letter.codePointAt(0)) | 0, 0);
for (const group of groups) {
  const members = all(".card", group).map(imageOf);
  group.dataset.key = `group ${hash(members.map((image) => image.id).join())}`;
  for (const image of members) image.group = group.dataset.key;
}
const tickKey = (image) => `${image.group} ${image.id}`;

// Returns each labelled image's label. A name that differs from an earlier one only in letter case is that one.
function labels() {
  const folded = (name) => name.normalize().toLowerCase();
  const named = [NONE, ...data.classes].reverse().map((name) => [folded(name), name]);
  const spellings = new Map([["none of these", NONE], ...named]);
  const result = new Map();
  for (const image of data.images) {
    const typed = stored(image.id).trim() || (image.group && stored(tickKey(image)) && stored(image.group).trim());
    if (!typed) continue;
    if (!spellings.has(folded(typed))) spellings.set(folded(typed), typed);
    result.set(image, data.classes.includes(typed) ? typed : spellings.get(folded(typed)));
  }
  return result;
}

// Returns the classes in use. A new one comes last, so that the others keep their keys.
let classOrder = [];
function classNames() {
  const inUse = new Set([...data.classes, ...labels().values()]);
  classOrder = [...new Set([...classOrder, ...inUse])].filter((name) => inUse.has(name) && name !== NONE);
  return classOrder;
}

const showText = (input, text) => input.value !== text && (input.value = text);

function showLabels() {
  const given = labels();
  for (const card of cards) {
    const image = imageOf(card), tick = one(".tick", card);
    showText(one(".own-label", card), stored(image.id));
    one(".own-label", card).placeholder = given.get(image) ?? "true class";
    card.classList.toggle("labelled", given.has(image));
    if (tick) tick.checked = Boolean(stored(tickKey(image)));
  }
  for (const group of groups) {
    const name = stored(group.dataset.key), ticked = all(".tick:checked", group).length;
    showText(one(".group-name", group), name);
    one(".group-state", group).textContent =
      name.trim() && !ticked ? "Now tick the images that belong." : ticked && !name.trim() ? "Now name the group." : "";
  }
  const totals = new Map();
  for (const label of given.values()) totals.set(label, (totals.get(label) ?? 0) + 1);
  const isNew = (label) => data.classes.length && label !== NONE && !data.classes.includes(label);
  const parts = [...totals].map(([label, total]) => `${label} ${total}${isNew(label) ? " (new)" : ""}`);
  one("#label-count").textContent = parts.length
    ? `${given.size} labelled: ${parts.join(", ")}.`
    : "Nothing is labelled yet. Click an image to open it, or type its class beneath it.";
  one("#download").disabled = !parts.length;
}

function offerClasses() {
  one("#classes").replaceChildren(...[...classNames(), NONE].map((name) => new Option("", name)));
}

function choose(keys, value) {
  for (const key of keys) store(key, value);
  showLabels();
}

// A lone surrogate stands for a byte of a file name that is not UTF-8.
const bytesOf = (text) =>
  text.split(/([\udc80-\udcff])/u).map((part, index) => (index % 2 ? Uint8Array.of(part.charCodeAt(0) - 0xdc00) : part));

function download() {
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const asText = (cell) => (/^(?![+-]\d+(\.\d+)?$)'*[=+\-@\t\r]/.test(cell) ? `'${cell}` : cell);
  const rows = [...labels()].map(([image, label]) => {
    const answer = label === NONE ? ",yes" : `${quoted(asText(label))},`;
    return `${quoted(image.path)},${answer},${image.picked},${image.label === null ? "" : "yes"}\r\n`;
  });
  const text = `\ufeffpath,label,none_of_these,how_picked,label_checked\r\n${rows.join("")}`;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(bytesOf(text), { type: "text/csv" }));
  link.download = data.file;
  link.click();
}

for (const card of cards) {
  const image = imageOf(card);
  one(".own-label", card).oninput = ({ target }) => choose([image.id], target.value);
  one(".confirm", card)?.addEventListener("click", () => choose([image.id], image.label));
}
for (const group of groups) {
  const keys = all(".card", group).map((card) => tickKey(imageOf(card)));
  let lastClicked = 0;
  all(".tick", group).forEach((tick, index) => {
    tick.onclick = ({ shiftKey }) => {
      const from = shiftKey ? lastClicked : index;
      choose(keys.slice(Math.min(from, index), Math.max(from, index) + 1), tick.checked ? "yes" : "");
      lastClicked = index;
    };
  });
  one(".group-name", group).oninput = ({ target }) => choose([group.dataset.key], target.value);
  one(".tick-all", group).onclick = () => choose(keys, "yes");
  one(".tick-none", group).onclick = () => choose(keys, "");
}
addEventListener("storage", showLabels);
document.addEventListener("focusin", offerClasses);
one("#download").onclick = download;
showLabels();
offerClasses();
