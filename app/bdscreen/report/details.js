// What the viewer shows of an image: its picture, its map, and the model's reasons.
"use strict";
let mapIsWanted = true;

function showPicture(image) {
  const picture = pictureOf(image, { id: "large" });
  one("#picture").replaceChildren(picture);
  if (!(image.is_small && image.is_viewable)) return;
  // The page has only a small picture of it. The file takes its place, if it can be read from here.
  const file = element("img", { id: "large", alt: picture.alt, src: image.link });
  file.onload = () => picture.replaceWith(file);
}

function showExplanation({ verdict, explanation, nearest = [] }) {
  one("#explanation").hidden = !verdict;
  one("#nearest-part").hidden = !nearest.length;
  if (!verdict) return;
  const { verdict: title, reason, strangeness, scores } = explanation ?? {
    verdict: verdict.flagged ? "Flagged as novel" : `Known: ${verdict.closest}`,
    reason: `Its novelty is ${verdict.novelty.toFixed(2)}, and its closest class is ${verdict.closest}.`,
    strangeness: "",
    scores: [],
  };
  for (const [part, text] of Object.entries({ verdict: title, reason, strangeness })) one(`#${part}`).replaceChildren(breakable(text));
  one("#verdict").className = verdict.flagged ? "novel" : "known";
  const cell = (...children) => element("td", {}, ...children);
  const scoreRow = ([name, value]) => element("tr", {}, cell(breakable(name)), cell(element("meter", { value })), cell(value.toFixed(2)));
  one("#scores").hidden = scores.length < 2; // A lone class has no rival to be compared with.
  one("#scores").replaceChildren(...scores.map(scoreRow));
  const example = ([label, src]) =>
    element("figure", { className: "card" }, element("img", { src, alt: "" }), element("figcaption", {}, breakable(label ?? NONE)));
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
  if (!opened()?.overlay) return;
  mapIsWanted = !mapIsWanted;
  showMap(opened());
}

function showDetails(image) {
  one("#original").href = image.link;
  one("#detail-path").textContent = image.path;
  one("#note").textContent = image.note ?? "";
  showPicture(image);
  showExplanation(image);
  showMap(image);
}

one("#map-switch").onclick = switchMap;
