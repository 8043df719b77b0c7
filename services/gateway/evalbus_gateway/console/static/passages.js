// Highlighted passages of an answer. They are counted in code points, as the server counts them.

const length = (text) => [...text].length;

// The part of the selection that lies in this element, or null.
export function selectedPassage(element) {
  const selection = getSelection();
  if (selection.isCollapsed || !selection.getRangeAt(0).intersectsNode(element)) return null;
  const range = selection.getRangeAt(0);
  const offsetOf = (node, offset) => {
    const before = document.createRange();
    before.selectNodeContents(element);
    const side = before.comparePoint(node, offset);
    if (side < 0) return 0;
    if (side === 0) before.setEnd(node, offset);
    return length(before.toString());
  };
  const start = offsetOf(range.startContainer, range.startOffset);
  const end = offsetOf(range.endContainer, range.endOffset);
  return start < end ? { start, end, comment: "" } : null;
}

export function quote(text, { start, end }) {
  return [...text].slice(start, end).join("");
}

export function paint(element, text, passages) {
  const edges = passages.flatMap(({ start, end }) => [start, end]);
  const cuts = [...new Set([0, ...edges, length(text)])].sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((end, index) => {
    const start = cuts[index];
    const piece = quote(text, { start, end });
    if (!passages.some((passage) => passage.start <= start && end <= passage.end)) return piece;
    return Object.assign(document.createElement("mark"), { textContent: piece });
  });
  element.replaceChildren(...pieces);
}
