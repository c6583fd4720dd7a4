// Loads the parts that a page does not wait for, and keeps a page with [data-live] up to date.
// Nodes are changed in place, so the reader keeps their scroll, focus, selection and open details.
"use strict";
{
  const PAUSE = 1500;
  const SIDE_PAUSE = 15000;
  const SHARE = 10; // A page that is slow to make waits this many times as long.
  const main = document.querySelector("main");
  const parse = (html) => new DOMParser().parseFromString(html, "text/html");
  const sleep = (delay) => new Promise((wake) => setTimeout(wake, delay));

  async function get(address) {
    const response = await fetch(address);
    if (!response.ok) throw new Error(`${address} gave ${response.status}`);
    return response.text();
  }

  async function repeat(pause, isWanted, work) {
    for (let took = 0; isWanted(); ) {
      await sleep(Math.max(pause, SHARE * took));
      while (document.hidden) {
        await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
      }
      const began = performance.now();
      await work();
      took = Math.min(performance.now() - began, 1000);
    }
  }

  async function load(part) {
    part.dataset.loaded = "";
    try {
      const { body } = parse(await get(part.dataset.load));
      if (body.innerHTML !== part.innerHTML) part.replaceChildren(...body.childNodes);
    } catch {
      delete part.dataset.loaded; // What it held stays, and opening it tries again.
    }
  }

  // One after another, so that a page with many leaves the server and the connections free.
  async function loadShown(root) {
    for (const part of root.querySelectorAll("[data-load]:not([data-loaded])")) {
      if (!part.closest("details:not([open])")) await load(part);
    }
  }

  const isReaders = (node, name) => name === "open" && node.localName === "details";
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;

  // With the newest events first, the one that is being read would in time fall off the page.
  const wouldLosePlace = (list, fresh) =>
    [...list.querySelectorAll(":scope > [open], :scope > :has(:focus-visible)")].some(
      ({ id }) => id && !fresh.querySelector(`#${id}`),
    );

  function update(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
      return;
    }
    if (old.hasAttribute("data-loaded")) return;
    if (old.id === "events" && wouldLosePlace(old, fresh)) return old.classList.add("held");
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name) && !isReaders(old, name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value && !isReaders(old, name)) old.setAttribute(name, value);
    }
    updateChildren(old, fresh);
  }

  function updateChildren(old, fresh) {
    const isElement = (node) => node.nodeType === Node.ELEMENT_NODE;
    const spare = Map.groupBy([...old.children], key);
    const wanted = [...fresh.childNodes];
    const matches = new Map(wanted.filter(isElement).map((n) => [n, spare.get(key(n))?.shift()]));
    for (const node of [...spare.values()].flat()) node.remove();

    let at = old.firstChild;
    const dropText = () => {
      while (at && !isElement(at)) {
        const text = at;
        at = at.nextSibling;
        text.remove();
      }
    };
    for (const node of wanted) {
      // Elements stay where they are, since moving one takes its focus and its scroll.
      if (matches.get(node)) dropText();
      const match = isElement(node) ? matches.get(node) : at && !isElement(at) && at;
      if (match && match === at) at = at.nextSibling;
      else old.insertBefore(match || node, at);
      if (match) update(match, node);
    }
    dropText();
  }

  // A browser's own anchoring gives up when its anchor is removed, and Safari has none.
  function keepingPlace(change) {
    const top = (node) => node.getBoundingClientRect().top;
    const seen = [":focus", "details[open]", "[id]"]
      .flatMap((selector) => [...main.querySelectorAll(selector)])
      .map((node) => [node, top(node)])
      .filter(([, y]) => scrollY > 0 && 0 <= y && y < innerHeight);
    change();
    const [anchor, y] = seen.find(([node]) => node.isConnected) ?? [];
    if (anchor && top(anchor) !== y) scrollBy(0, top(anchor) - y);
  }

  async function refresh() {
    try {
      const fresh = parse(await get(location.href)).querySelector("main");
      keepingPlace(() => updateChildren(main, fresh));
      document.body.classList.remove("offline");
    } catch {
      document.body.classList.add("offline");
    }
  }

  document.addEventListener("toggle", (event) => loadShown(event.target), true);
  loadShown(main);
  repeat(PAUSE, () => main.querySelector("[data-live]"), refresh);
  for (const part of document.querySelectorAll("[data-again]")) {
    load(part);
    repeat(SIDE_PAUSE, () => true, () => load(part));
  }
}
