// What does not fit its box: a phone stacks a table's cells, and a keyboard can scroll the rest.

const BOXES = ".table, .scrolls, .dialogue";
const phone = matchMedia("(max-width: 600px)");
// It also fires when a folded box is first shown.
const observer = new ResizeObserver((changes) => {
  // Stacking changes a size, which an observer's own turn may not do.
  requestAnimationFrame(() => changes.forEach((change) => fit(change.target)));
});

export function fitBoxes() {
  observer.disconnect();
  for (const box of document.querySelectorAll(BOXES)) {
    fit(box);
    observer.observe(box);
  }
}

function fit(box) {
  if (phone.matches && box.matches(".table:not([data-scrolls-sideways])") && isTooWide(box)) stack(box);
  if (isTooWide(box) || box.scrollHeight > box.clientHeight) box.tabIndex = 0;
}

function isTooWide(box) {
  return box.scrollWidth > box.clientWidth;
}

function stack(box) {
  const heads = [...box.querySelectorAll("thead th")];
  for (const row of box.querySelectorAll("tbody tr")) {
    let column = 0;
    for (const cell of row.cells) {
      if (!heads[column].querySelector(".unseen")) cell.dataset.label = heads[column].textContent;
      cell.toggleAttribute("data-blank", !cell.innerHTML.trim());
      column += cell.colSpan;
    }
  }
  box.classList.add("stacked");
}
