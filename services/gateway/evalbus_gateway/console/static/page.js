// Small helpers for the other modules.

// Listens on the document, so it also covers elements that arrive later.
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });
}

export async function fetchPage(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return { response, page };
}

export function csrfHeader() {
  return { "X-CSRF-Token": document.querySelector("[name=_csrf]").value };
}

// Without words, it says that the server cannot be reached.
export function showProblem(words) {
  const banner = document.getElementById("trouble");
  banner.textContent = words || banner.dataset.unreachable;
  banner.hidden = false;
  banner.scrollIntoView({ block: "nearest" });
}

export function clearProblem() {
  document.getElementById("trouble").hidden = true;
}
