// The cards and the groups. A long block shows one page of its cards at a time.
"use strict";
const CARDS_A_PAGE = 120;

// Shows an image's picture. Past the page's own pictures, that is the file itself, if a browser can show it.
function pictureOf(image, properties) {
  const source = image.picture ?? (image.is_viewable ? image.link : null);
  const missing = element("span", { className: "no-picture faint" }, `No picture of ${fileName(image.path)}`);
  if (!source) return missing;
  const made = element("img", { src: source, alt: fileName(image.path), ...properties });
  made.onerror = () => made.replaceWith(missing);
  return made;
}

function makeCard(block, image, isInGroup) {
  const name = fileName(image.path), verdict = image.verdict;
  const open = element("button", { className: "open", title: name, onclick: () => openImage(block.list, image) }, pictureOf(image));
  const caption = element("figcaption", {});
  if (verdict) {
    const novelty = element("strong", { className: verdict.flagged ? "novel" : "known" }, verdict.novelty.toFixed(2));
    caption.append(novelty, verdict.flagged ? " near " : " ", breakable(verdict.closest));
  }
  if (image.note) caption.append(element("div", { className: "faint" }, breakable(image.note)));
  const box = new NameBox({
    className: "own-label",
    description: `True class of ${name}`,
    placeholder: "true class",
    current: () => choices.labelOf(image),
    choose: (label) => choices.label(image, label),
  });
  const node = element("figure", { className: "card" }, open);
  const tick = isInGroup ? element("input", { type: "checkbox", className: "tick", ariaLabel: `${name} belongs to this group` }) : null;
  if (tick) node.append(Object.assign(tick, { onclick: (event) => tickRun(image, tick.checked, event.shiftKey) }));
  node.append(caption);
  if ("label" in image) {
    node.append(element("button", { className: "confirm", onclick: () => choices.label(image, image.label) }, "The label is right"));
  }
  node.append(box.node);
  return { image, node, open, tick, box };
}

function tickMany(group, images, isTicked) {
  group.skipped = choices.tickMany(images, isTicked);
  draw();
}

function tickRun(image, isTicked, fromLast) {
  const { group } = image, index = group.images.indexOf(image), from = group.lastTicked ?? 0;
  group.lastTicked = index;
  if (fromLast) tickMany(group, group.images.slice(Math.min(from, index), Math.max(from, index) + 1), isTicked);
  else choices.tick(image, isTicked);
}

function stateOf(group) {
  const isNamed = choices.nameOf(group) !== null, hasTicks = group.images.some((image) => choices.isTicked(image));
  const next = isNamed === hasTicks ? "" : isNamed ? "Now tick the images that belong." : "Now name the group.";
  const skipped = (group.skipped ?? []).filter((image) => !choices.isTicked(image) && choices.labelOf(image) !== null).length;
  return skipped ? `Skipped ${counted(skipped, "image")} with another label, which a single tick replaces. ${next}` : next;
}

function drawCards({ cards }) {
  for (const { image, node, tick, box } of cards) {
    box.draw();
    node.classList.toggle("labelled", choices.labelOf(image) !== null);
    if (tick) tick.checked = choices.isTicked(image);
  }
}

function makePager(block) {
  const total = block.images.length, pages = Math.ceil(total / CARDS_A_PAGE);
  const turn = (page, control) => {
    showPage(block, page);
    block.node.scrollIntoView({ block: "start" });
    one(control, block.node).focus({ preventScroll: true });
  };
  const button = (className, text, page) =>
    element("button", { className, disabled: page < 0 || page >= pages, onclick: () => turn(page, `.${className}`) }, text);
  const range = (_, page) => new Option(`${count(page * CARDS_A_PAGE + 1)} to ${count(Math.min(total, (page + 1) * CARDS_A_PAGE))}`);
  const select = element("select", { ariaLabel: "The images shown" }, ...Array.from({ length: pages }, range));
  Object.assign(select, { selectedIndex: block.page, onchange: () => turn(select.selectedIndex, "select") });
  const [back, on] = [button("back", "← Previous", block.page - 1), button("on", "Next →", block.page + 1)];
  return element("div", { className: "pager" }, back, select, `of ${count(total)}`, on);
}

function showPage(block, page) {
  const shown = block.images.slice(page * CARDS_A_PAGE, (page + 1) * CARDS_A_PAGE), isInGroup = block.node.closest(".group");
  Object.assign(block, { page, cards: shown.map((image) => makeCard(block, image, isInGroup)) });
  const grid = element("div", { className: "cards" }, ...block.cards.map(({ node }) => node));
  block.node.replaceChildren(...(block.images.length > CARDS_A_PAGE ? [makePager(block), grid, makePager(block)] : [grid]));
  drawCards(block);
}

// Brings an image's card into view, and gives it the focus.
function goToCard(list, image) {
  const block = blocks.find((each) => each.list === list && each.images.includes(image));
  const page = Math.floor(block.images.indexOf(image) / CARDS_A_PAGE);
  if (page !== block.page) showPage(block, page);
  const { open } = block.cards.find((card) => card.image === image);
  open.focus({ preventScroll: true });
  open.scrollIntoView({ block: "nearest" });
}

for (const group of groups) {
  const box = new NameBox({
    className: "group-name",
    description: `Name of ${one("h3", group.node).textContent}`,
    placeholder: "Name this group",
    current: () => choices.nameOf(group),
    choose: (name) => choices.nameGroup(group, name),
  });
  one(".tick-all", group.node).before(box.node);
  one(".tick-all", group.node).onclick = () => tickMany(group, group.images, true);
  one(".tick-none", group.node).onclick = () => tickMany(group, group.images, false);
  drawers.push(() => {
    one(".group-state", group.node).textContent = stateOf(group);
    box.draw();
  });
}

// Cards are as wide as the longest word of a class needs.
const longestWord = data.classes.flatMap(wordsOf).reduce((most, word) => Math.max(most, word.length), 0);
document.body.style.setProperty("--longest-word", `${Math.min(longestWord, 28)}ch`);
for (const block of blocks) showPage(block, 0);
drawers.push(() => blocks.forEach(drawCards));
