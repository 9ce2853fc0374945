// Keeps each [data-live] element current, submits each [data-draft] form in the background, and saves what is typed
// in those forms until the server has accepted it.
"use strict";

const REQUEST_TIMEOUT_MS = 30000;
const MAX_RESPONSE_DELAY_MS = 10000; // the page is marked as stale once an update is this late
const refreshIntervalMs = 1000 * Number(document.body.dataset.refreshS);

async function fetchPage(url, options) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

// Live updates

let lastRefreshTime = new Date();
let refreshFailure = null; // "login" or "response" if the latest update failed
let refreshTimer = null; // null while an update is in progress

// Updates `node` in place to equal `source`, so that selections, focus and field values in unchanged nodes survive.
function morphNode(node, source) {
  if (node.isEqualNode(source)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = source.nodeValue;
    return;
  }
  if (node instanceof HTMLDetailsElement) source.open = node.open;
  for (const name of node.getAttributeNames()) if (!source.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of source.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  morphChildren(node, source);
}

// Children are matched by id if they have one, and otherwise by position.
function morphChildren(parent, source) {
  const sourceIds = new Set(Array.from(source.children, (child) => child.id));
  for (const child of [...parent.children]) if (child.id && !sourceIds.has(child.id)) child.remove();
  const childrenById = new Map(Array.from(parent.children, (child) => [child.id, child]));
  let cursor = parent.firstChild;
  const removeAtCursor = () => {
    const removed = cursor;
    cursor = cursor.nextSibling;
    removed.remove();
  };
  for (const sourceChild of [...source.childNodes]) {
    const candidate = sourceChild.id ? childrenById.get(sourceChild.id) : cursor?.id ? null : cursor;
    const child = candidate?.nodeName === sourceChild.nodeName ? candidate : null;
    childrenById.delete(sourceChild.id);
    while (child && cursor !== child && !cursor.id) removeAtCursor(); // moving `child` would end a selection in it
    if (child && child === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(child ?? sourceChild, cursor);
    if (child) morphNode(child, sourceChild);
  }
  while (cursor) removeAtCursor();
}

function renderFreshness() {
  const isLate = Date.now() - lastRefreshTime > refreshIntervalMs + MAX_RESPONSE_DELAY_MS;
  const timeText = `${lastRefreshTime.toISOString().slice(0, 19).replace("T", " ")} UTC`;
  document.getElementById("stale").hidden = refreshFailure === "login" || !(refreshFailure || isLate);
  document.getElementById("logged-out").hidden = refreshFailure !== "login";
  for (const element of document.querySelectorAll(".refresh-time")) {
    if (element.textContent !== timeText) element.textContent = timeText;
  }
}

async function refreshPage() {
  clearTimeout(refreshTimer);
  refreshTimer = null;
  try {
    const { response, page } = await fetchPage(location.href);
    // A proxy's own page can have status 200.
    const isConsolePage = response.ok && page.querySelector('[data-live="status"]');
    if (isConsolePage) {
      for (const element of document.querySelectorAll("[data-live]")) {
        const source = page.querySelector(`[data-live="${element.dataset.live}"]`);
        if (source) morphNode(element, source);
      }
      document.title = page.title;
      lastRefreshTime = new Date();
    }
    refreshFailure = isConsolePage ? null : response.status === 401 ? "login" : "response";
  } catch {
    refreshFailure = "response";
  }
  refreshTimer = setTimeout(refreshPage, refreshIntervalMs);
  renderFreshness();
}

refreshTimer = setTimeout(refreshPage, refreshIntervalMs);
renderFreshness();
setInterval(renderFreshness, 1000);
// Browsers suspend the timers of a hidden page.
document.addEventListener("visibilitychange", () => document.hidden || refreshTimer === null || refreshPage());
// A page from the back-forward cache has a form whose idempotency key may have been used.
addEventListener("pageshow", (event) => event.persisted && location.reload());
document.getElementById("log-in").addEventListener("click", () => location.reload());

// Forms

const DRAFT_FIELD_SELECTOR = 'textarea, select, input:not([type="hidden"]), input[name="request_id"]';
const pendingForms = new WeakSet();

const getDraftKey = (form) => JSON.stringify([document.body.dataset.user, form.getAttribute("action")]);
const getValueProperty = (field) => (field.type === "checkbox" ? "checked" : "value");

function saveDraft(form) {
  const fields = form.querySelectorAll(DRAFT_FIELD_SELECTOR);
  const entries = Array.from(fields, (field) => [field.name, field[getValueProperty(field)]]);
  sessionStorage.setItem(getDraftKey(form), JSON.stringify(Object.fromEntries(entries)));
}

function restoreDraft(form) {
  const draft = JSON.parse(sessionStorage.getItem(getDraftKey(form))) ?? {};
  for (const field of form.querySelectorAll(DRAFT_FIELD_SELECTOR)) {
    if (field.name in draft) field[getValueProperty(field)] = draft[field.name];
  }
}

function showFormError(form, message) {
  Object.assign(form.querySelector(".form-error"), { textContent: message, hidden: false });
}

async function submitForm(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  // A button named "action" shadows `form.action`.
  const { response, page } = await fetchPage(form.getAttribute("action"), { method: "POST", body });
  const revisedForm = page.getElementById(form.id);
  if (response.redirected && page.querySelector('[data-live="status"]')) {
    sessionStorage.removeItem(getDraftKey(form));
    form.reset();
    if (new URL(response.url).pathname === location.pathname) location.reload();
    else location.assign(response.url);
  } else if (response.status === 401) {
    location.reload(); // shows the login form, which returns to this page
  } else if (revisedForm) {
    form.replaceWith(revisedForm);
    revisedForm.scrollIntoView({ block: "nearest" });
    revisedForm.querySelector('[aria-invalid="true"], [autofocus]')?.focus();
  } else {
    pendingForms.delete(form);
    showFormError(form, page.getElementById("reason")?.textContent ?? `The console answered with status ${response.status}.`);
  }
}

document.addEventListener("input", (event) => {
  const form = event.target.closest("form[data-draft]");
  if (form) saveDraft(form);
});

// The second click of a double click could reach a button that the first click has put under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[data-draft] button")) event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("[data-draft]")) return;
  event.preventDefault();
  if (pendingForms.has(form)) return;
  pendingForms.add(form);
  submitForm(form, event.submitter).catch(() => {
    pendingForms.delete(form);
    showFormError(form, "No response from the console. Try again: nothing is recorded twice.");
  });
});

document.querySelectorAll("form[data-draft]").forEach(restoreDraft);
