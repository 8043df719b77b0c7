// A closed section of a form shows what it holds, so that nothing is sent unseen.

const LONGEST_VALUE = 40;
const CONTROLS = ":is(input:not([type=hidden]), select, textarea):enabled";

// Empty for a control that is blank or not ticked.
function valueOf(control) {
  if (["checkbox", "radio"].includes(control.type)) return control.checked ? "✓" : "";
  if (!control.value) return "";
  if (control.type === "password") return "•••";
  const text = control.selectedOptions?.[0].text ?? control.value.trim().replace(/\s*\n\s*/g, ", ");
  return text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE)}…` : text;
}

const bold = (control) => Object.assign(document.createElement("b"), { textContent: valueOf(control) });

// For one control, or for all those of a row. In a row of a mapping, the key is its value's label.
function tagFor(controls) {
  const tag = Object.assign(document.createElement("span"), { className: "badge tag" });
  const [first, ...others] = controls;
  if (first.name.endsWith("].key") && others.length) {
    tag.append(`${valueOf(first)} `, ...others.map(bold));
    return tag;
  }
  for (const control of controls) {
    const label = control.labels[0]?.textContent.trim() ?? "";
    tag.append(control === first ? "" : " · ", `${label} `, bold(control));
  }
  return tag;
}

function show(section) {
  const summary = section.querySelector(":scope > summary");
  const filled = section.open ? [] : [...section.querySelectorAll(CONTROLS)].filter(valueOf);
  const held = Object.assign(document.createElement("span"), { className: "held" });
  const rowOf = (control) => (section.contains(control.closest(".row")) ? control.closest(".row") : control);
  held.append(...[...Map.groupBy(filled, rowOf).values()].map(tagFor));
  // A click that has begun on it must find it still there.
  const before = summary.querySelector(".held");
  if (before?.isEqualNode(held)) return;
  before?.remove();
  if (filled.length) summary.append(held);
}

export function showWhatIsHeld() {
  document.querySelectorAll("form details").forEach(show);
}

document.addEventListener("toggle", ({ target }) => target.matches("form details") && show(target), true);
