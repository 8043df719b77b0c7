// Sends the chosen files to the API in one request, so that they make one version or none.

import { markEdited } from "./keeping.js";
import { clearProblem, confirmSession, csrfHeader, on, showProblem, showProblemAt } from "./page.js";

// XMLHttpRequest, since fetch does not say how much of a body has been sent.
function send(url, files, progress) {
  const body = new FormData();
  for (const file of files) body.append("files", file);
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("PUT", url);
    request.responseType = "json";
    Object.entries(csrfHeader()).forEach((header) => request.setRequestHeader(...header));
    request.upload.onprogress = (sent) => (progress.value = sent.loaded / sent.total);
    request.onloadend = () => resolve(request);
    request.send(body);
  });
}

// Resolves to whether the name is taken. It is asked first, to spare a long upload.
async function upload(form, isNew) {
  const nameBox = form.elements.namedItem("name");
  // A browser resolves "." and ".." in a path, so the server would never get to refuse them.
  if (/^\.\.?$/.test(nameBox.value)) {
    showProblemAt(nameBox, form.dataset.badName);
    return false;
  }
  const name = encodeURIComponent(nameBox.value);
  const dataset = `${form.dataset.upload}/${name}`;
  if (isNew && (await fetch(dataset)).ok) return true;
  const options = new URLSearchParams({ new: isNew });
  for (const option of ["encoding", "columns"]) {
    const value = form.elements.namedItem(option).value.trim();
    if (value) options.set(option, value);
  }
  const reply = await send(`${dataset}/files?${options}`, form.elements.files.files, form.querySelector("progress"));
  if (reply.status === 409) return true;
  if (reply.status === 200) {
    markEdited(false);
    location.assign(`${form.dataset.then}/${name}/rows?done=uploaded`);
  } else if ([413, 422].includes(reply.status) && reply.response?.message) {
    const named = form.querySelector(`.field [name="${CSS.escape(reply.response.field)}"]`);
    showProblemAt(named ?? form.elements.files, reply.response.message);
  } else {
    showProblem(reply.response?.message);
  }
  return false;
}

async function submit(form, isNew) {
  if (form.ariaBusy || !form.reportValidity()) return;
  const progress = form.querySelector("progress");
  const question = form.querySelector("[data-taken]");
  clearProblem();
  form.ariaBusy = "true";
  progress.hidden = false;
  try {
    const isTaken = (await confirmSession()) && (await upload(form, isNew));
    if (isNew) question.hidden = !isTaken;
  } catch {
    showProblem();
  } finally {
    form.ariaBusy = null;
    progress.hidden = true;
  }
}

on("submit", "form[data-upload]", (form, event) => {
  event.preventDefault();
  submit(form, Boolean(form.querySelector("[data-taken]")));
});
on("click", "form[data-upload] [data-add]", (button) => submit(button.form, false));
on("input", "form[data-upload] [name=name]", (input) => (input.form.querySelector("[data-taken]").hidden = true));
