// What every page shares: preferences, local times, and regions that keep themselves fresh.

import { fitBoxes } from "./fitting.js";
import { applyConditions } from "./forms.js";
import { pause, redraw } from "./keeping.js";
import { fetchPage, on, showProblem } from "./page.js";
import "./unsaved.js";

const YEAR_SECONDS = 365 * 24 * 60 * 60;
const REFRESH_MILLISECONDS = 1000;

function prefer(name, value) {
  document.cookie = `evalbus_${name}=${value}; path=/; max-age=${YEAR_SECONDS}; samesite=lax`;
}

function showLocalTimes() {
  const style = { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" };
  const format = new Intl.DateTimeFormat(document.documentElement.lang, style);
  for (const time of document.querySelectorAll("time")) {
    time.textContent = format.format(new Date(time.dateTime));
  }
}

// Only the regions that changed are replaced, so the focus and the scroll position stay.
async function refreshWhileLive(shown) {
  if (!document.querySelector("[data-live=true]")) return;
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
  const fetched = document.hidden ? null : await fetchPage(location.href).catch(() => null);
  if (!document.hidden) showConnection(fetched?.response.ok && !fetched.response.redirected);
  for (const region of fetched?.page.querySelectorAll("[data-live]") ?? []) {
    if (shown.get(region.id) === region.outerHTML) continue;
    shown.set(region.id, region.outerHTML);
    document.getElementById(region.id)?.replaceWith(region);
    prepare();
  }
  refreshWhileLive(shown);
}

// What a page shows of a run is only as good as its last answer.
function showConnection(isThere) {
  document.getElementById("stale").hidden = Boolean(isThere);
}

function prepare() {
  showLocalTimes();
  applyConditions();
  fitBoxes();
}

on("click", ".opens-menu", (button) => {
  button.ariaExpanded = String(button.ariaExpanded !== "true");
});

on("click", "[data-language]", async (button) => {
  prefer("language", button.dataset.language);
  while ((await redraw().catch(() => showProblem())) === false) await pause();
});

on("click", "[data-switch-theme]", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  prefer("theme", root.dataset.theme);
});

document.addEventListener("swapped", prepare);
const regions = [...document.querySelectorAll("[data-live]")];
refreshWhileLive(new Map(regions.map((region) => [region.id, region.outerHTML])));
prepare();
