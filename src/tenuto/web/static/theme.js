// Runs before the first paint, so that a chosen theme does not flash the other.
"use strict";
{
  const root = document.documentElement;
  const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  if (localStorage.tenutoTheme) root.dataset.theme = localStorage.tenutoTheme;

  document.addEventListener("click", (event) => {
    if (!event.target.closest("[data-theme-switch]")) return;
    root.dataset.theme = (root.dataset.theme ?? system()) === "dark" ? "light" : "dark";
    if (root.dataset.theme === system()) delete localStorage.tenutoTheme;
    else localStorage.tenutoTheme = root.dataset.theme;
  });
}
