// The bar: the download, undo and "clear all", the classes, and what there is to know about the labels.
"use strict";
const PATHS_LISTED = 200;

function totalsOf(names) {
  const totals = new Map();
  for (const name of names) totals.set(name, (totals.get(name) ?? 0) + 1);
  return totals;
}

const inWords = (totals) => [...totals].map(([name, total]) => `${name} ${count(total)}`).join(", ");
const button = (text, onclick) => element("button", { className: "once", onclick }, text);
const notice = (...children) => element("div", { className: "notice" }, ...children);

function download() {
  choices.reload();
  const open = one(".name-box.typed input");
  if (open && !confirm(`“${open.value}” is typed but not confirmed, so it is no label yet. Download without it?`)) return open.focus();
  saveLabels(data.file, choices.labels());
  choices.markSaved();
}

// Draws a part anew only if it has changed, so that its buttons keep the focus.
function drawIfChanged(node, state, make) {
  const text = JSON.stringify(state);
  if (node.drawn !== text) node.replaceChildren(...make());
  node.drawn = text;
}

function classRow(name, key, total) {
  const rename = () => {
    const text = prompt(`Rename “${name}” in ${counted(total, "label")}. Another class's name merges the two.`, name);
    if (text?.trim()) choices.renameClass(name, text);
  };
  const isNew = name !== NONE && !data.classes.includes(name);
  const buttons = isNew ? [button("Rename", rename), ...(total ? [] : [button("Remove", () => choices.renameClass(name, null))])] : [];
  const cells = [key ? [element("kbd", {}, key)] : [], [breakable(name), isNew && data.classes.length ? " (new)" : ""], [count(total)], buttons];
  return element("tr", {}, ...cells.map((children) => element("td", {}, ...children)));
}

function hiddenLabels(records, words, action) {
  if (!records.length) return [];
  const lines = records.slice(0, PATHS_LISTED).map(({ path, label }) => element("li", {}, `${path}: ${label}`));
  if (records.length > lines.length) lines.push(element("li", {}, `and ${count(records.length - lines.length)} more`));
  const list = element("details", {}, element("summary", {}, words(counted(records.length, "label"))), element("ul", {}, ...lines));
  return [notice(list, action)];
}

function drawNotices(records) {
  const [earlier, replaced, done] = ["earlier", "replaced", "done"].map((state) => records.filter((each) => each.state === state));
  const forget = (some) => button("Forget them", () => choices.forget(some.map(({ path }) => path)));
  const frames = records.filter(({ path, file }) => images.get(path)?.is_frame && !file);
  drawIfChanged(one("#notices"), [earlier, replaced, done, frames], () => [
    ...hiddenLabels(frames, (some) => `Training cannot use ${some} of frames that are no files. --review saves the short list's.`, forget(frames)),
    ...hiddenLabels(earlier, (some) => `The download also has ${some} of images that this page no longer shows.`, forget(earlier)),
    ...hiddenLabels(replaced, (some) => `The download leaves out ${some} of files that have changed since.`, forget(replaced)),
    ...hiddenLabels(
      done,
      (some) => `The download leaves out ${some} that you downloaded in an earlier round.`,
      element("span", {}, button("Download them again", () => saveLabels(`earlier-${data.file}`, done)), " ", forget(done)),
    ),
  ]);
}

function drawBar() {
  const labels = choices.labels(), totals = totalsOf(labels.map(({ label }) => label));
  const unsaved = labels.filter(({ isSaved }) => !isSaved).length;
  const progress = !unsaved ? "all downloaded" : `${count(unsaved)} not yet downloaded`;
  one("#label-count").textContent = labels.length ? `${count(labels.length)} labelled, ${progress}.` : "Nothing is labelled yet.";
  one("#download").disabled = !labels.length;
  one("#undo").disabled = !choices.history.length;
  one("#unstored").hidden = !choices.store.unstored.size;
  const keyOf = numberKeys().set(NONE, "-");
  const rows = [...choices.classes(), NONE].map((name) => [name, keyOf.get(name), totals.get(name) ?? 0]);
  drawIfChanged(one("#classes table"), rows, () => rows.map((row) => classRow(...row)));
  drawNotices(choices.records());
}

one("#download").onclick = one("#end-download").onclick = download;
one("#undo").onclick = undo;
one("#clear").onclick = () => confirm("Clear all of this page's labels, ticks and new classes?") && choices.clearAll();
addEventListener("click", ({ target }) => target.isConnected && !target.closest("#classes") && (one("#classes").open = false));
addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key.toLowerCase() === "z";
  if (!isUndo || event.target.closest(".name-box.typed")) return;
  event.preventDefault();
  if (!event.repeat) undo();
});
addEventListener("beforeunload", (event) => {
  if (choices.store.unstored.size && choices.labels().some(({ isSaved }) => !isSaved)) event.preventDefault();
});
drawers.push(drawBar);
