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

// A session can end while a form is open. The form then stays as it is while its user signs in on
// another tab, and takes the new session's CSRF token when it is next sent.
export async function confirmSession() {
  const banner = document.getElementById("signed-out");
  if (!banner) return true;
  const { response, page } = await fetchPage(banner.dataset.probe);
  banner.hidden = !response.redirected;
  if (response.redirected) {
    banner.querySelector("a").focus();
    return false;
  }
  const token = page.querySelector("[name=_csrf]").value;
  document.querySelectorAll("[name=_csrf]").forEach((input) => (input.value = token));
  return true;
}

// Without words, it says that the server cannot be reached.
export function showProblem(words) {
  const banner = document.getElementById("trouble");
  banner.textContent = words || banner.dataset.unreachable;
  banner.hidden = false;
  banner.scrollIntoView({ block: "nearest" });
}

// Puts the words beneath a control, as the server does when it draws a form again.
export function showProblemAt(control, words) {
  const note = Object.assign(document.createElement("small"), { id: "trouble-at", className: "problem" });
  note.textContent = words;
  note.role = "alert";
  control.after(note);
  control.ariaInvalid = "true";
  control.setAttribute("aria-errormessage", note.id);
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

export function clearProblem() {
  document.getElementById("trouble").hidden = true;
  const note = document.getElementById("trouble-at");
  note?.previousElementSibling.removeAttribute("aria-invalid");
  note?.remove();
}

// A proxy's own error page has no words of ours.
export function showRefusal(page) {
  showProblem(page.querySelector("[data-refusal]")?.textContent);
}
