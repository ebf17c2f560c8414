// Keeps the page current by patching it in place, so focus, typed text and scrolling all stay.
"use strict";

const EVERY_MS = 10000;
const PATIENCE_MS = 20000;

function counterpart(from, fresh) {
  if (fresh.nodeType !== Node.ELEMENT_NODE) return from?.nodeType === fresh.nodeType ? from : null;
  for (let node = from; node; node = node.nextSibling) {
    if (node.nodeName === fresh.nodeName && node.id === fresh.id) return node;
  }
  return null;
}

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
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

let refreshing = false;

async function refresh() {
  if (document.hidden || refreshing) return;
  refreshing = true;
  let fresh = null;
  try {
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (reply.redirected) return location.reload(); // The session has ended.
    fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
  } catch {
    // The banner below says so.
  } finally {
    refreshing = false;
  }
  document.getElementById("offline").hidden = fresh !== null;
  if (fresh) keepingFocus(() => patch(document.getElementById("live"), fresh));
}

const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done"); // so that a reload does not repeat the notice
  history.replaceState(null, "", address);
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
document.addEventListener("visibilitychange", refresh);
setInterval(refresh, EVERY_MS);
