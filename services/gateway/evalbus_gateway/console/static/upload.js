// Sends each chosen file to the API as it is, so that a large one is streamed.

import { markEdited } from "./keeping.js";
import { clearProblem, confirmSession, csrfHeader, on, showProblem } from "./page.js";

// XMLHttpRequest, since fetch does not say how much of a body has been sent.
function send(url, file, progress) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("PUT", url);
    request.responseType = "json";
    Object.entries(csrfHeader()).forEach((header) => request.setRequestHeader(...header));
    request.upload.onprogress = (sent) => (progress.value = sent.loaded / sent.total);
    request.onloadend = () => (request.status === 200 ? resolve() : reject(request.response?.message));
    request.send(file);
  });
}

on("submit", "form[data-upload]", async (form, event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  const dataset = encodeURIComponent(form.elements.namedItem("name").value);
  const options = new URLSearchParams();
  for (const name of ["encoding", "columns"]) {
    const value = form.elements.namedItem(name).value.trim();
    if (value) options.set(name, value);
  }
  const progress = form.querySelector("progress");
  clearProblem();
  form.ariaBusy = "true";
  progress.hidden = false;
  try {
    if (!(await confirmSession())) return;
    for (const file of form.elements.files.files) {
      const url = `${form.dataset.upload}/${dataset}/files/${encodeURIComponent(file.name)}`;
      await send(`${url}?${options}`, file, progress);
    }
    markEdited(false);
    location.assign(`${form.dataset.then}/${dataset}/rows?done=uploaded`);
  } catch (cause) {
    showProblem(cause instanceof Error ? "" : cause);
  } finally {
    form.ariaBusy = null;
    progress.hidden = true;
  }
});
