// The opened image: the model's verdict and map, and labelling by keyboard. It comes after labels.js.
"use strict";
const viewer = one("#detail"), labelBox = one("#detail-label");
let position = 0, answerOfKey = new Map(), mapIsWanted = true;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function showExplanation({ explanation, nearest }) {
  one("#explanation").hidden = !explanation;
  one("#nearest-part").hidden = !nearest.length;
  if (!explanation) return;
  for (const part of ["verdict", "reason", "strangeness"]) one(`#${part}`).textContent = explanation[part];
  one("#verdict").className = explanation.flagged ? "novel" : "known";
  const cell = (...children) => element("td", {}, ...children);
  const scoreRow = ([name, value]) => element("tr", {}, cell(name), cell(element("meter", { value })), cell(value.toFixed(2)));
  one("#scores").hidden = explanation.scores.length < 2; // A lone class has no rival to be compared with.
  one("#scores").replaceChildren(...explanation.scores.map(scoreRow));
  const example = ([label, src]) =>
    element("figure", { className: "card" }, element("img", { src, alt: "" }), element("figcaption", {}, label ?? NONE));
  one("#nearest").replaceChildren(...nearest.map((index) => example(data.examples[index])));
}

function showMap({ overlay }) {
  one("#map-part").hidden = !overlay;
  one("#map").style.display = overlay && mapIsWanted ? "" : "none";
  if (!overlay) return;
  one("#map-switch span").textContent = mapIsWanted ? "Hide the map" : "Show the map";
  one("#map").setAttribute("viewBox", `0 0 ${overlay.size.join(" ")}`);
  one("#map image").setAttribute("href", overlay.cells);
  for (const part of all("#map > *")) {
    ["x", "y", "width", "height"].forEach((name, index) => part.setAttribute(name, overlay.box[index]));
  }
  for (const part of all("#map rect, #map-crop")) part.style.display = overlay.is_cropped ? "" : "none";
}

function switchMap() {
  const image = imageOf(cards[position]);
  if (image.overlay) mapIsWanted = !mapIsWanted;
  showMap(image);
}

function showAnswers(image) {
  const names = classNames(), current = labels().get(image);
  const guess = image.explanation && !image.explanation.flagged ? image.explanation.scores[0][0] : null;
  // Where names start with digits, a digit must start a name, and not pick another class.
  const numbered = names.some((name) => /^\d/.test(name)) ? [] : names.slice(0, 9);
  answerOfKey = new Map([...numbered.map((name, index) => [String(index + 1), name]), ["-", NONE]]);
  const keyOf = new Map([...answerOfKey].map(([key, name]) => [name, key]));
  const button = (name, key, text = name) => {
    const made = element("button", { onclick: () => answer(name) }, ...(key ? [element("kbd", {}, key)] : []), text);
    made.ariaPressed = name === current;
    return made;
  };
  const buttons = [...names, NONE].map((name) => button(name, keyOf.get(name)));
  if (guess !== null) {
    answerOfKey.set(" ", guess);
    buttons.unshift(button(guess, "Space", `The model's guess: ${guess}`));
  }
  one("#answers").replaceChildren(...buttons);
}

function show(index) {
  position = index;
  const image = imageOf(cards[position]);
  one("#large").src = one("img", cards[position]).src;
  one("#position").textContent = `${position + 1} of ${cards.length}`;
  one("#previous").disabled = position === 0;
  one("#next").disabled = position === cards.length - 1;
  one("#original").href = image.link;
  one("#detail-path").textContent = image.path;
  one("#note").textContent = image.note;
  labelBox.value = labels().get(image) ?? "";
  showExplanation(image);
  showMap(image);
  showAnswers(image);
  viewer.focus({ preventScroll: true });
}

function openImage(index) {
  history.pushState("opened", ""); // So that Back closes the image, and does not leave the page.
  viewer.showModal();
  show(index);
}

const move = (steps) => cards[position + steps] && show(position + steps);

function goOn() {
  if (position + 1 < cards.length) return move(1);
  viewer.close();
  one("#download").focus({ preventScroll: true });
}

function answer(label) {
  choose([imageOf(cards[position]).id], label);
  goOn();
}

// A name counts only once it is finished, so that Esc can take back a slip.
function keepTyped() {
  const image = imageOf(cards[position]);
  if (labelBox.value !== (labels().get(image) ?? "")) choose([image.id], labelBox.value);
}

function clear() {
  const image = imageOf(cards[position]);
  choose([image.id, tickKey(image)], "");
  show(position);
}

viewer.onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const onControl = target.matches("button, a");
  let action;
  // Any character may start a class's name, and the arrows scroll, so the map has a key that does neither.
  if (key === "F2") action = () => event.repeat || switchMap();
  else if (target === labelBox) action = { Enter: () => (keepTyped(), goOn()), Escape: () => show(position) }[key];
  else if (onControl && [" ", "Enter"].includes(key)) return;
  // A key that is held down must not label a run of images unseen.
  else if (answerOfKey.has(key)) action = () => event.repeat || answer(answerOfKey.get(key));
  else action = { ArrowLeft: () => move(-1), ArrowRight: () => move(1), Enter: goOn, Delete: clear, Backspace: clear }[key];
  if (action) {
    event.preventDefault();
    action();
  } else if (target !== labelBox && /^\S$/u.test(key)) {
    labelBox.focus();
    labelBox.select();
  }
};
viewer.onmousedown = ({ target }) => target === viewer && viewer.close(); // All but the backdrop is within #sheet.
viewer.onclose = () => !viewer.open && history.state === "opened" && history.back();
addEventListener("popstate", () => viewer.close());
history.replaceState(null, ""); // A reload has closed the image.
labelBox.onblur = keepTyped;
one("#previous").onclick = () => move(-1);
one("#next").onclick = () => move(1);
one("#map-switch").onclick = switchMap;
one("#map-switch").onmousedown = (event) => event.preventDefault(); // With the focus, it would take Space and Enter.
one("#close").onclick = () => viewer.close();
cards.forEach((card, index) => (one(".open", card).onclick = () => openImage(index)));
one("#start")?.addEventListener("click", () => {
  const given = labels();
  openImage(Math.max(0, cards.findIndex((card) => !given.has(imageOf(card)))));
});
