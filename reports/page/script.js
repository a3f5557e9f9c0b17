"use strict";
const element = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

function indexPage(grid) {
  const rows = [...grid.tBodies[0].rows].map((row) => ({
    row,
    causes: row.dataset.causes.split(", "),
    text: [row.cells[0].textContent, row.dataset.class, row.dataset.causes].join(" ").toLowerCase(),
  }));
  const tiles = all(".tile");
  const pressed = (tile) => tile.getAttribute("aria-pressed") === "true";

  function filter() {
    const words = element("#search").value.toLowerCase().split(/\s+/);
    const cause = element("#cause").value;
    const statuses = tiles.filter(pressed).map((tile) => tile.dataset.status);
    let shown = 0;
    for (const { row, causes, text } of rows) {
      const matches =
        words.every((word) => text.includes(word)) &&
        (!cause || causes.includes(cause)) &&
        (!statuses.length || statuses.includes(row.dataset.status));
      row.hidden = !matches;
      shown += matches;
    }
    element("#shown").textContent = `${shown} of ${rows.length} shown`;
    element("#none").hidden = shown > 0;
  }
  element("#search").addEventListener("input", filter);
  element("#cause").addEventListener("change", filter);
  for (const tile of tiles) {
    tile.addEventListener("click", () => {
      tile.setAttribute("aria-pressed", !pressed(tile));
      filter();
    });
  }
  // Going back restores the fields after the script has run.
  addEventListener("pageshow", filter);

  const modes = all("col").map((col) => col.dataset.mode);
  const modeOf = (cell) => cell.matches("td[class]") && modes[cell.cellIndex];
  grid.addEventListener("mouseover", ({ target }) => {
    if (modeOf(target)) target.title = `${modeOf(target).replaceAll("_", " / ")}: ${target.className}`;
  });
  grid.addEventListener("click", ({ target }) => {
    if (modeOf(target)) location.href = `${target.parentNode.querySelector("a").href}#${modeOf(target)}`;
  });
}

function modelPage() {
  function openTarget() {
    const target = document.getElementById(location.hash.slice(1));
    if (target?.matches("details")) target.open = true;
  }
  addEventListener("hashchange", openTarget);
  openTarget();

  function choosePlot() {
    all(".choice").forEach((plot, i) => (plot.hidden = i !== element("#plotted").selectedIndex));
  }
  element("#plotted")?.addEventListener("change", choosePlot);
  addEventListener("pageshow", choosePlot);

  for (const button of all(".command button")) {
    button.addEventListener("click", async () => {
      const command = button.previousElementSibling;
      // Where the browser grants no clipboard, the selection is left for the user to copy.
      getSelection().selectAllChildren(command);
      await navigator.clipboard?.writeText(command.textContent).then(
        () => (button.textContent = "Copied"),
        () => {},
      );
    });
  }
}

if (element("#grid")) indexPage(element("#grid"));
else modelPage();
