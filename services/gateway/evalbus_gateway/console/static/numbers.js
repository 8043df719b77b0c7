// A box for a number holds text. One of `type=number` drops the characters that it does not expect
// without a word, so that 0。5 and 0,5 become 5, and 10k becomes 10.

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)$/;

// NaN where the text is no number.
export function numberIn(box) {
  return DECIMAL.test(box.value.trim()) ? Number(box.value) : NaN;
}

// Gives the digits and the point of a Chinese keyboard their usual form.
function narrow({ target: box, isComposing }) {
  if (isComposing || !box.matches("[data-number]")) return;
  const text = box.value.normalize("NFKC").replaceAll("。", ".");
  if (text === box.value) return;
  const caret = box.selectionEnd;
  box.value = text;
  box.setSelectionRange(caret, caret);
  box.dispatchEvent(new Event("input", { bubbles: true }));
}

// While capturing, so that other listeners see the result.
document.addEventListener("input", narrow, true);
document.addEventListener("compositionend", narrow, true);
