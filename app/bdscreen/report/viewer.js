// The opened image: going through a list to its end, and labelling by key or by click.
"use strict";
const viewer = one("#detail");
const NUMBER_KEYS = [..."1234567890"];
// `position` is one past the last image at the list's end.
let openList = null, sequence = [], position = 0, answerOfKey = new Map(), drawnAnswers = "";
const opened = () => sequence[position];

const labelBox = new NameBox({
  className: "",
  description: "Your label",
  placeholder: "Type a class, then Enter",
  current: () => (opened() ? choices.labelOf(opened()) : null),
  choose: (label) => choices.label(opened(), label),
  then: () => show(position + 1),
});
labelBox.input.id = "detail-label";
one("#answers").before(labelBox.node);

// Returns each class's number key. Where a name starts with a digit there are none, as a digit must then start a name.
function numberKeys() {
  const slots = choices.slots();
  if (slots.some((name) => /^\d/.test(name))) return new Map();
  return new Map(NUMBER_KEYS.map((key, index) => [slots[index], key]).filter(([name]) => name));
}

function drawAnswers(image) {
  const keyOf = numberKeys().set(NONE, "-"), guess = image.verdict && !image.verdict.flagged ? image.verdict.closest : null;
  const answers = [NONE, ...choices.classes()].map((name) => [name, keyOf.get(name), name]);
  answerOfKey = new Map([...keyOf].map(([name, key]) => [key, name]));
  if (guess !== null) answerOfKey.set(" ", guess);
  const button = ([name, key, text]) => {
    const properties = { className: "once", value: name, onclick: () => answer(name) };
    return element("button", properties, ...(key ? [element("kbd", {}, key)] : []), breakable(text));
  };
  // The buttons stay as they are between images, so that a click never lands on one that has just moved there.
  if (drawnAnswers !== JSON.stringify(answers)) one("#answers").replaceChildren(...answers.map(button));
  drawnAnswers = JSON.stringify(answers);
  if (one("#guess button")?.value !== guess) {
    one("#guess").replaceChildren(...(guess === null ? [] : [button([guess, "Space", `The model's guess: ${guess}`])]));
  }
  for (const each of all("#answers button")) each.ariaPressed = each.value === choices.labelOf(image);
}

const unlabelledIn = (images) => images.filter((image) => choices.labelOf(image) === null);

function drawEnd() {
  const left = unlabelledIn(sequence).length;
  one("#tally").textContent = `${count(sequence.length - left)} of ${counted(sequence.length, "image")} labelled.`;
  one("#skipped").textContent = `Go back to the ${count(left)} with no label`;
  one("#skipped").hidden = !left;
  one("#end-download").disabled = !choices.labels().length;
}

function drawViewer() {
  if (!viewer.open) return;
  const last = choices.history.at(-1)?.image;
  one("#last").textContent = last ? `Last: ${choices.labelOf(last) ?? "no label"}, for ${fileName(last.path)}` : "";
  one("#viewer-undo").disabled = !choices.history.length;
  labelBox.draw();
  opened() ? drawAnswers(opened()) : drawEnd();
}

function show(index) {
  labelBox.cancel();
  position = index;
  const image = opened();
  one("#position").textContent = image ? `${count(position + 1)} of ${count(sequence.length)}` : "The end";
  one("#previous").disabled = position === 0;
  one("#next").disabled = one("#image-part").hidden = one("#original").hidden = !image;
  one("#end").hidden = Boolean(image);
  if (image) showDetails(image);
  drawViewer();
  viewer.scrollTop = 0;
  (image || one("#end-download").disabled ? viewer : one("#end-download")).focus({ preventScroll: true });
}

function openImage(list, image) {
  [openList, sequence] = [list, imagesIn(list)];
  history.scrollRestoration = "manual"; // Going back must not scroll away from the last image's card.
  history.pushState("opened", ""); // So that Back closes the image, and does not leave the page.
  viewer.showModal();
  show(sequence.indexOf(image));
}

function move(steps) {
  const index = position + steps;
  if (index >= 0 && index <= sequence.length && labelBox.settle()) show(index);
}

function answer(label) {
  labelBox.cancel();
  choices.label(opened(), label);
  show(position + 1);
}

function undo() {
  const index = sequence.indexOf(choices.undo());
  if (viewer.open) show(index < 0 ? position : index);
}

function closeViewer() {
  if (!viewer.open) return;
  labelBox.cancel();
  viewer.close();
  goToCard(openList, opened() ?? sequence.at(-1));
  if (history.state === "opened") history.back();
}

// Returns what a key does, if anything. A key that is held down must not label a run of images unseen.
function actionOf({ key, target, repeat }) {
  // Any character may start a class's name, and the arrows scroll, so the map has a key that does neither.
  if (key === "F2") return () => repeat || switchMap();
  if (target === labelBox.input) return key === "Escape" ? () => show(position) : null;
  if (target.matches("button, a") && [" ", "Enter"].includes(key)) return null;
  // Enter is no move, as one too many after a name would skip the next image.
  const moves = { ArrowLeft: () => move(-1), ArrowRight: () => move(1), Escape: closeViewer };
  if (!opened() || key in moves) return moves[key];
  if (answerOfKey.has(key)) return () => repeat || answer(answerOfKey.get(key));
  return ["Delete", "Backspace"].includes(key) ? () => repeat || (labelBox.cancel(), choices.label(opened(), null)) : null;
}

addEventListener("keydown", (event) => {
  if (!viewer.open || event.isComposing) return;
  // AltGr, which types letters on many keyboards, comes as Ctrl with Alt.
  if ((event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph")) return;
  if (event.defaultPrevented && event.key !== "Escape") return; // The box has taken it.
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    action();
  } else if (opened() && event.target !== labelBox.input && /^\S$/u.test(event.key)) {
    labelBox.input.focus();
    labelBox.input.select();
  }
});
viewer.onmousedown = (event) => {
  if (event.target === viewer) {
    event.preventDefault();
    closeViewer(); // All but the backdrop is within #sheet.
  } else if (event.target.closest("button")) event.preventDefault(); // With the focus, it would take Space and Enter.
};
viewer.oncancel = (event) => (event.preventDefault(), closeViewer());
addEventListener("popstate", () => {
  closeViewer();
  setTimeout(() => viewer.open || (history.scrollRestoration = "auto"));
});
history.replaceState(null, ""); // A reload has closed the image.
one("#previous").onclick = () => move(-1);
one("#next").onclick = () => move(1);
one("#close").onclick = () => labelBox.settle() && closeViewer();
one("#viewer-undo").onclick = undo;
one("#skipped").onclick = () => show(sequence.indexOf(unlabelledIn(sequence)[0]));
for (const button of all("[data-start]")) {
  const list = button.dataset.start, members = imagesIn(list);
  button.onclick = () => openImage(list, unlabelledIn(members)[0] ?? members[0]);
}
drawers.push(drawViewer);
