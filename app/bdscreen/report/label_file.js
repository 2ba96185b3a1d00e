// Saving labels as a label table.
"use strict";

// A lone surrogate stands for a byte of a file name that is not UTF-8.
const bytesOf = (text) =>
  text.split(/([\udc80-\udcff])/u).map((part, index) => (index % 2 ? Uint8Array.of(part.charCodeAt(0) - 0xdc00) : part));

function saveLabels(name, labels) {
  const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;
  // A spreadsheet must not take a class for a formula.
  const asText = (cell) => (/^(?![+-]\d+(\.\d+)?$)'*[=+\-@\t\r]/.test(cell) ? `'${cell}` : cell);
  const rows = labels.map(({ path, file = path, label, picked = "chosen", checked, content_key = "" }) => {
    const answer = label === NONE ? ",yes" : `${quoted(asText(label))},`;
    return `${quoted(file)},${answer},${picked},${checked ? "yes" : ""},${content_key}\r\n`;
  });
  const text = `\ufeffpath,label,none_of_these,how_picked,label_checked,content_key\r\n${rows.join("")}`;
  element("a", { href: URL.createObjectURL(new Blob(bytesOf(text), { type: "text/csv" })), download: name }).click();
}
