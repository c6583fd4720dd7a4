// Dialogs, copying and the keyboard. Without this script, each form is a page of its own.
"use strict";
{
  const find = (selector) => document.querySelector(selector);
  const dialog = find("#dialog");

  async function openDialog(link) {
    const response = await fetch(link.href).catch(() => null);
    const page = response?.ok && new DOMParser().parseFromString(await response.text(), "text/html");
    if (!page) return location.assign(link.href);
    dialog.replaceChildren(page.querySelector("main .sheet"));
    if (!dialog.open) dialog.showModal();
  }

  async function copy(button) {
    await navigator.clipboard.writeText(button.dataset.copy);
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), 1000);
  }

  const clicks = {
    "a[data-dialog]": openDialog,
    "dialog [data-close]": () => dialog.close(),
    "[data-keys]": () => find("#keys").showModal(),
    "[data-copy]": copy,
    "[data-fill]": (button) => {
      button.form.elements.name.value = button.dataset.fill;
      button.form.elements.input.focus();
    },
  };

  document.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    for (const [selector, act] of Object.entries(clicks)) {
      const control = event.target.closest(selector);
      if (control) {
        event.preventDefault();
        act(control);
      }
    }
  });

  function step(by) {
    const rows = [...document.querySelectorAll("[data-row]")];
    const index = rows.indexOf(document.activeElement);
    rows[index < 0 ? 0 : index + by]?.focus();
  }

  function search() {
    const runs = find("[data-go=r]");
    if (find("[data-search]")) find("[data-search]").focus();
    else if (runs) location.assign(`${runs.href}#search`);
  }

  const keys = { "/": search, j: () => step(1), k: () => step(-1), "?": clicks["[data-keys]"] };
  let previous = "";

  document.addEventListener("keydown", (event) => {
    const isTyping = event.target.closest("input, textarea, select");
    if (isTyping || find("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
    const place = previous === "g" && find(`[data-go="${CSS.escape(event.key)}"]`);
    const act = place ? () => place.click() : keys[event.key];
    previous = event.key;
    if (act) {
      event.preventDefault();
      act();
    }
  });

  document.addEventListener("mouseover", ({ target }) => {
    if (target.localName !== "time") return;
    target.title = new Date(target.dateTime).toLocaleString([], { dateStyle: "full", timeStyle: "long" });
  });

  if (!navigator.clipboard) document.body.classList.add("no-clipboard");
  if (location.hash === "#search") search();
  if (!location.hash) find("[data-chosen]")?.scrollIntoView();

  // An address that is copied now must not announce the action again.
  const address = new URL(location);
  if (address.searchParams.has("done")) {
    address.searchParams.delete("done");
    history.replaceState(null, "", address);
  }
}
