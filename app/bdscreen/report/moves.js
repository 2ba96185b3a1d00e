// The pages that this one replaced after they had been moved, which replaced.py has noted. Their labels have old paths.
"use strict";

// Returns the path that a file of the page `page` has now.
function movedPath(path, page) {
  const moves = page === data.page ? [] : data.moves.slice(data.moves.findLastIndex((move) => move.page === page));
  const follow = (each, { old, new: now }) => (old && each.startsWith(old) ? now + each.slice(old.length) : each);
  const moved = moves.reduce(follow, path);
  return images.has(path) && !images.has(moved) ? path : moved;
}

const movedRecord = (record, page) => ({ ...record, file: record.file && movedPath(record.file, page) });
const earlierPages = [...new Set(data.moves.map(({ page }) => page))].filter((page) => page !== data.page);

// What was chosen on such a page at this very address is this page's own, so it needs no offer.
for (const page of earlierPages) {
  const earlier = storeOf(page);
  for (const key of [...earlier.texts.keys()]) {
    const [, kind, path] = key.match(/^(label|saved|tick) (.*)$/s) ?? [], value = earlier.get(key);
    const newKey = kind ? `${kind} ${movedPath(path, page)}` : key;
    choices.store.set(newKey, kind === "label" ? movedRecord(value, page) : value);
    if (!choices.store.unstored.has(newKey)) earlier.set(key, null);
  }
}
