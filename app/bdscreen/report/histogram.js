// The gallery's slider. It comes after labeling.js, whose helpers it uses.
"use strict";
const histogram = JSON.parse(one("#histogram-data").textContent);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function showThreshold() {
  const stop = Number(one("#slider").value);
  const kept = (bars) => sum(bars.slice(0, stop + 1));
  const total = sum(histogram.bars), known = kept(histogram.bars), expected = histogram.false_flags[stop];
  all("#histogram .bar").forEach((bar, index) => bar.classList.toggle("flagged", index > stop));
  one("#mark").style.left = `${(100 * (stop + 1)) / histogram.bars.length}%`;
  one("#threshold").textContent = one("#command span").textContent = `--threshold ${Number(histogram.stops[stop].toFixed(6))}`;
  one("#flagged-count").textContent = `${count(total - known)} (${percent((total - known) / (total || 1))})`;
  one("#known-count").textContent = count(known);
  one("#false-flags").textContent = expected === null ? "" : `About ${percent(expected)} of known images would be flagged.`;
  all(".class-count").forEach((cell, index) => (cell.textContent = count(kept(histogram.class_bars[index]))));
  one("#other-count")?.replaceChildren(count(known - sum(histogram.class_bars.map(kept))));
}

one("#slider").oninput = showThreshold;
showThreshold();
