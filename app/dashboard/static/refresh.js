// Keeps the page current by patching it in place, so focus, typed text and scrolling all stay.
"use strict";

const EVERY_MS = 10000;
const PATIENCE_MS = 20000;
const NOTICE_MS = 9000;
const REPEAT_MS = 1500; // A second post this soon is a double click.

function counterpart(from, fresh) {
  if (fresh.nodeType !== Node.ELEMENT_NODE) return from?.nodeType === fresh.nodeType ? from : null;
  for (let node = from; node; node = node.nextSibling) {
    if (node.nodeName === fresh.nodeName && node.id === fresh.id) return node;
  }
  return null;
}

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh) || shown.hasAttribute?.("data-still")) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  let next = shown.firstChild;
  const dropUntil = (kept) => {
    while (next !== kept) {
      const gone = next;
      next = next.nextSibling;
      gone.remove();
    }
  };
  for (const child of [...fresh.childNodes]) {
    const kept = counterpart(next, child);
    if (kept) {
      dropUntil(kept);
      next = kept.nextSibling;
      patch(kept, child);
    } else {
      shown.insertBefore(child, next);
    }
  }
  dropUntil(null);
}

// A row that changes its place in a list is made anew, and would lose the focus.
function keepingFocus(change) {
  const controls = (row) => [...(row?.querySelectorAll("a, button") ?? [])];
  const focused = document.activeElement;
  const row = focused.closest("[id]");
  const index = controls(row).indexOf(focused);
  change();
  if (row && !focused.isConnected) {
    controls(document.getElementById(row.id))[index]?.focus({ preventScroll: true });
  }
}

const live = document.getElementById("live");
const isDrawnOnce = live.querySelector("[data-once]") !== null; // It shows a preview, or a new key.
let refreshing = false;

async function refresh() {
  if (document.hidden || refreshing || isDrawnOnce) return;
  refreshing = true;
  let fresh = null;
  try {
    const reply = await fetch(live.dataset.address, { signal: AbortSignal.timeout(PATIENCE_MS) });
    fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
    // The session has ended, or what the page is about has been deleted.
    if (!fresh && (reply.redirected || reply.status === 404)) return location.reload();
  } catch {
    // The banner below says so.
  } finally {
    refreshing = false;
  }
  document.getElementById("offline").hidden = fresh !== null;
  if (fresh) keepingFocus(() => patch(live, fresh));
}

// So that a reload neither repeats a notice nor posts a refused form again.
history.replaceState(null, "", live.dataset.address + location.hash);
setTimeout(() => document.getElementById("notice")?.remove(), NOTICE_MS);
document.querySelector("[aria-invalid]")?.focus();

let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  const isRepeat = event.timeStamp - sentAt < REPEAT_MS;
  if (isRepeat || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
  else sentAt = performance.now();
});
document.addEventListener("click", (event) => event.target.closest("[data-dismiss]")?.parentNode.remove());
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.ticks) return;
  for (const box of target.form.querySelectorAll(`[name="${target.dataset.ticks}"]`)) box.checked = target.checked;
});
// A preview is of the form as it was sent, so an edit must not leave its Save button on show.
document.addEventListener("input", ({ target }) => document.getElementById(target.form?.dataset.previewedIn)?.remove());
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, EVERY_MS);
