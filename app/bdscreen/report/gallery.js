"use strict";
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const data = JSON.parse(one("#data").textContent);
const count = (number) => number.toLocaleString("en");
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function showThreshold() {
  const stop = Number(one("#slider").value);
  const kept = (bars) => sum(bars.slice(0, stop + 1));
  const total = sum(data.bars), known = kept(data.bars), expected = data.false_flags[stop];
  all("#histogram .bar").forEach((bar, index) => bar.classList.toggle("flagged", index > stop));
  one("#mark").style.left = `${(100 * (stop + 1)) / data.bars.length}%`;
  one("#threshold").textContent = `--threshold ${Number(data.stops[stop].toFixed(6))}`;
  one("#flagged-count").textContent = `${count(total - known)} (${percent((total - known) / (total || 1))})`;
  one("#known-count").textContent = count(known);
  one("#false-flags").textContent = expected === null ? "" : `About ${percent(expected)} of known images would be flagged.`;
  all(".class-count").forEach((cell, index) => (cell.textContent = count(kept(data.class_bars[index]))));
  one("#other-count")?.replaceChildren(count(known - sum(data.class_bars.map(kept))));
}

// An image can be on several cards, so its choices live here. They are stored, to outlast a reload.
const cards = all(".card"), groups = all(".group");
const imageOf = (card) => Number(card.dataset.image);
const groupOf = new Map(groups.flatMap((group, index) => all(".card", group).map((card) => [imageOf(card), index])));
const hash = (text) => [...text].reduce((value, letter) => (Math.imul(value, 31) + letter.codePointAt(0)) | 0, 0);
const storageKey = `bdkeras ${data.model} ${hash(JSON.stringify([data.images.map((image) => image.path), [...groupOf]]))}`;
const choices = { names: {}, own: {}, unticked: {} };
try {
  Object.assign(choices, JSON.parse(localStorage.getItem(storageKey)));
} catch {} // Some browsers give a local file no storage.

function labelOf(image) {
  const fromGroup = choices.unticked[image] ? "" : choices.names[groupOf.get(image)];
  return choices.own[image]?.trim() || fromGroup?.trim() || "";
}

const labelled = () => data.images.map(({ path }, image) => [path, labelOf(image)]).filter(([, label]) => label);

function showChoices() {
  const show = (input, text = "") => input.value !== text && (input.value = text);
  groups.forEach((group, index) => show(one(".group-name", group), choices.names[index]));
  for (const card of cards) {
    const image = imageOf(card), label = labelOf(image), tick = one(".tick", card);
    show(one(".own-label", card), choices.own[image]);
    one(".own-label", card).placeholder = label || "true class";
    card.classList.toggle("labelled", Boolean(label));
    if (tick) tick.checked = !choices.unticked[image];
    card.classList.toggle("unticked", Boolean(tick && !tick.checked && !label));
  }
  const totals = new Map();
  for (const [, label] of labelled()) totals.set(label, (totals.get(label) ?? 0) + 1);
  const parts = [...totals].map(([label, total]) => `${label} ${total}${data.classes.includes(label) ? "" : " (new)"}`);
  one("#label-count").textContent = parts.length
    ? `Labelled: ${parts.join(", ")}. Give the file to bdkeras fit as one more --labeled.`
    : "Name a group or type a true class, then download the labels.";
  one("#download").disabled = !parts.length;
}

function offerClasses() {
  const names = new Set([...data.classes, ...labelled().map(([, label]) => label)]);
  one("#classes").replaceChildren(...[...names].map((name) => new Option("", name)));
}

function choose(change) {
  change();
  showChoices();
  try {
    localStorage.setItem(storageKey, JSON.stringify(choices));
  } catch {}
}

// A lone surrogate stands for a byte of a file name that is not UTF-8.
const bytesOf = (text) =>
  text.split(/([\udc80-\udcff])/u).map((part, index) => (index % 2 ? Uint8Array.of(part.charCodeAt(0) - 0xdc00) : part));

function download() {
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  const asText = (cell) => (/^(?![+-]\d+(\.\d+)?$)'*[=+\-@\t\r]/.test(cell) ? `'${cell}` : cell);
  const rows = labelled().map(([path, label]) => `${quoted(path)},${quoted(asText(label))}\r\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(bytesOf(`\ufeffpath,label\r\n${rows.join("")}`), { type: "text/csv" }));
  link.download = "labels.csv";
  link.click();
}

function showDetail(card) {
  const image = data.images[imageOf(card)], small = one("img", card);
  const scale = 336 / Math.max(small.naturalWidth, small.naturalHeight);
  for (const large of all("#detail .large")) Object.assign(large, { src: small.src, width: small.naturalWidth * scale });
  one("#detail-caption").textContent = `Novelty ${one("figcaption", card).textContent}`;
  one("#detail-class").textContent = image.closest;
  one("#detail-path").textContent = image.path;
  one("#attention").hidden = !image.attention;
  if (image.attention) {
    const { veil, ratio } = image.attention;
    one("#veil").src = veil;
    one("#detail-ratio").textContent =
      ratio < 1.5 ? `nearly evenly: the brightest part weighs ${Number((100 * (ratio - 1)).toPrecision(2))}% more than the darkest` : "bright is strongest";
  }
  one("#detail").showModal();
}

for (const card of cards) {
  const image = imageOf(card);
  one(".open", card).onclick = () => showDetail(card);
  one(".own-label", card).oninput = ({ target }) => choose(() => (choices.own[image] = target.value));
  one(".tick", card)?.addEventListener("change", ({ target }) => choose(() => (choices.unticked[image] = !target.checked)));
}
groups.forEach((group, index) => {
  const untick = (state) => choose(() => all(".card", group).forEach((card) => (choices.unticked[imageOf(card)] = state)));
  one(".group-name", group).oninput = ({ target }) => choose(() => (choices.names[index] = target.value));
  one(".tick-all", group).onclick = () => untick(false);
  one(".tick-none", group).onclick = () => untick(true);
});
document.onchange = offerClasses;
one("#slider").oninput = showThreshold;
one("#download").onclick = download;
showThreshold();
showChoices();
offerClasses();
