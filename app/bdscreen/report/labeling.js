// What the other scripts share: the page's images and lists, its choices, and a few helpers.
"use strict";
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const hash = (text) => [...text].reduce((value, letter) => (Math.imul(value, 31) + letter.codePointAt(0)) | 0, 0);
const fileName = (path) => path.slice(Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A name such as Tomato___Early_blight may break between its words, as if it had spaces.
const wordsOf = (name) => name.split(/(?<=[\s_/]|\p{L}[.-])(?![\s_./-])|(?<=\p{Ll})(?=\p{Lu})/u);
const breakable = (name) => element("span", {}, ...wordsOf(name).flatMap((word) => [word, element("wbr", {})]));

const data = JSON.parse(one("#data").textContent);
const images = new Map();

// A block is one grid of cards. An image that is in several has its details in only one.
const blocks = all(".block").map((node) => {
  const script = one("script", node), records = JSON.parse(script.textContent);
  script.remove();
  for (const record of records) images.set(record.path, Object.assign(images.get(record.path) ?? { number: images.size }, record));
  return { node, list: node.dataset.list, images: [...new Set(records.map(({ path }) => images.get(path)))], page: 0, cards: [] };
});

// Returns the images that the viewer goes through: those of all the blocks of one list.
const imagesIn = (list) => [...new Set(blocks.filter((block) => block.list === list).flatMap((block) => block.images))];

const groups = all(".group").map((node) => {
  const { images } = blocks.find((block) => node.contains(block.node));
  const group = { node, images, key: String(hash(images.map(({ path }) => path).sort().join())) };
  for (const image of images) image.group = group;
  return group;
});

// Local files may all share one storage. Where the page was written tells two projects apart, and so does where it is
// opened, as two containers may write to one path.
const prefixOf = (page) => `bdkeras-page ${page} `;
const storeOf = (page, place = location.pathname) => new Store(`${prefixOf(page)}${place} `);
const choices = new Choices(storeOf(data.page), images, data.classes, data.edition);

// Each part of the page adds a function that draws it from the choices.
const drawers = [];
const draw = (choices.onchange = () => drawers.forEach((drawer) => drawer()));

let reloading;
addEventListener("storage", () => {
  clearTimeout(reloading); // One change in another tab may write hundreds of keys.
  reloading = setTimeout(() => choices.reload());
});
addEventListener("pageshow", () => choices.reload());

// The first click of a double click may put something else under the pointer, which must not take the second.
let firstClicked = null;
for (const type of ["mousedown", "click"]) {
  const guard = (event) => {
    const control = event.target.closest("button") ?? event.target;
    if (event.detail === 1 && type === "mousedown") firstClicked = control;
    if (event.detail < 2 || (control === firstClicked && !control.matches(".once"))) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener(type, guard, true);
}

// Nor may a key that is held down press a button again and again.
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault(), true);
