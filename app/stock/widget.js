// <roost-stock key="…" plan="iron" location="eu">Check availability</roost-stock>
//
// Shows how many of a plan are left. All the elements of a page share one request. Until it is
// answered, and whenever it fails, an element shows whatever the page put inside it.
(() => {
  "use strict";
  if (customElements.get("roost-stock")) return;

  const STOCK_URL = new URL("v1/stock", document.currentScript.src);
  const REFRESH_MS = 60_000;
  const TIMEOUT_MS = 10_000;
  const MOST_COUNTED = 100; // Roost counts no further, so this many means "plenty".
  const DEFAULT_LOW = 5;
  const WORDING = { "in-stock": "In stock", low: "{n} left", "sold-out": "Sold out" };

  const requests = new Map(); // by key
  const parsed = new Promise((resolve) => {
    if (document.readyState !== "loading") resolve();
    else document.addEventListener("DOMContentLoaded", resolve);
  });

  class BadAttribute extends Error {
    constructor(name, reason) {
      super(`${name}: ${reason}`);
    }
  }

  async function fetchStock(key) {
    const reply = await fetch(STOCK_URL, {
      headers: { Authorization: `Bearer ${key}` },
      credentials: "omit",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    }).catch(() => {
      throw new Error("Roost cannot be reached, or ROOST_CORS_ORIGINS leaves this site out");
    });
    if (reply.status === 401) throw new BadAttribute("key", "is unknown, or has been revoked");
    if (!reply.ok) throw new Error(`Roost answered ${reply.status}`);
    if (reply.headers.get("Roost-Role") !== "public") {
      console.error("roost-stock: key: is a secret one. Revoke it, and use a public key.");
    }
    return (await reply.json()).items;
  }

  function stockFor(key) {
    if (!requests.has(key)) requests.set(key, fetchStock(key));
    return requests.get(key);
  }

  // Without a location, it is the sum over all those where the plan is sold.
  function remainingOf(items, plan, location) {
    const ofPlan = items.filter((item) => item.plan === plan);
    if (!ofPlan.length) throw new BadAttribute("plan", `this key has no listed plan "${plan}"`);
    if (!location) return ofPlan.reduce((sum, item) => sum + item.remaining, 0);
    const here =
      ofPlan.find((item) => item.location_id === location) ??
      ofPlan.find((item) => item.location.toLowerCase() === location.toLowerCase());
    if (!here) throw new BadAttribute("location", `"${plan}" is not sold in "${location}"`);
    return here.remaining;
  }

  function stateOf(remaining, low) {
    if (remaining === 0) return "sold-out";
    return remaining <= low && remaining < MOST_COUNTED ? "low" : "in-stock";
  }

  class RoostStock extends HTMLElement {
    static observedAttributes = [
      ...["key", "plan", "location", "low"],
      ...Object.keys(WORDING).map((state) => `${state}-text`),
    ];

    #fallback = null; // the page's own content, while the stock is shown in its place
    #updates = 0;

    connectedCallback() {
      this.update();
    }

    attributeChangedCallback() {
      if (this.isConnected) this.update();
    }

    async update() {
      const update = ++this.#updates;
      await parsed;
      try {
        const { key, plan, location, low } = this.#settings();
        const remaining = remainingOf(await stockFor(key), plan, location);
        if (update === this.#updates) this.#show(stateOf(remaining, low), remaining);
      } catch (error) {
        if (update === this.#updates) this.#fail(error);
      }
    }

    #settings() {
      const [key, plan, location, low] = ["key", "plan", "location", "low"].map(
        (name) => this.getAttribute(name)?.trim() ?? "",
      );
      if (!key) throw new BadAttribute("key", "is required");
      if (!/^[ -~]+$/.test(key)) throw new BadAttribute("key", "has a character that no key has");
      if (!plan) throw new BadAttribute("plan", "is required");
      if (!/^\d*$/.test(low)) throw new BadAttribute("low", "must be a whole number");
      return { key, plan, location, low: low ? Number(low) : DEFAULT_LOW };
    }

    #show(state, remaining) {
      const wording = this.getAttribute(`${state}-text`) ?? WORDING[state];
      this.#fallback ??= [...this.childNodes];
      this.textContent = wording.replaceAll("{n}", remaining);
      this.removeAttribute("error");
      this.setAttribute("remaining", remaining);
      this.#announce(state, remaining);
    }

    #fail(error) {
      if (this.#fallback) this.replaceChildren(...this.#fallback);
      this.#fallback = null;
      this.removeAttribute("remaining");
      this.setAttribute("error", error.message);
      console.error(`roost-stock: ${error.message}`, this);
      this.#announce("unknown", null);
    }

    #announce(state, remaining) {
      this.setAttribute("state", state);
      const detail = { state, remaining };
      this.dispatchEvent(new CustomEvent("roost-stock", { bubbles: true, detail }));
    }
  }

  customElements.define("roost-stock", RoostStock);

  // A page that is left open keeps up, but only while somebody is looking at it.
  let refreshedAt = Date.now();
  function refreshIfDue() {
    if (document.hidden || Date.now() - refreshedAt < REFRESH_MS) return;
    refreshedAt = Date.now();
    requests.clear();
    document.querySelectorAll("roost-stock").forEach((element) => element.update());
  }
  setInterval(refreshIfDue, REFRESH_MS / 10);
  document.addEventListener("visibilitychange", refreshIfDue);
})();
