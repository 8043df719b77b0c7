// A review is submitted only once the server has all the marks that this browser holds for it.

import { Unsent } from "./unsent.js";

const banner = document.getElementById("unsent");
const { owner, url, page } = banner.dataset;
const waiting = () => Unsent.under(owner, url);

function linkTo(unsent) {
  const id = unsent.url.slice(url.length);
  const link = Object.assign(document.createElement("a"), { href: page + id });
  link.textContent = banner.dataset.case.replace("#", id);
  return link;
}

// Resolves to whether nothing is left.
async function sendAll() {
  for (const unsent of waiting()) {
    const { problem } = await unsent.send();
    if (problem?.status === 404) unsent.drop(); // The case has gone to somebody else.
  }
  const left = waiting();
  banner.querySelector(".line").replaceChildren(...left.map(linkTo));
  banner.hidden = !left.length;
  return !left.length;
}

async function holdUp(event) {
  if (!(event.target.getAttribute("action")?.endsWith("/submit") && waiting().length)) return;
  event.preventDefault();
  event.stopPropagation();
  if (await sendAll()) event.target.requestSubmit();
  else banner.focus();
}

document.addEventListener("submit", holdUp, { capture: true });
// The page was drawn without them.
if (waiting().length) sendAll().then((isAllSent) => isAllSent && location.reload());
