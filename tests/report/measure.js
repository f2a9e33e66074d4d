// Appended to a copy of a report: leaves what the browser laid out in the page's title.
const box = (node) => node.getBoundingClientRect();
const overlap = (a, b) =>
  Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
  Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;

addEventListener("load", () => {
  const figures = [...document.querySelectorAll("figure > svg")];
  const collisions = [], clipped = [];
  for (const figure of figures) {
    const frame = box(figure);
    const labels = [...figure.querySelectorAll("text")].map((t) => [t.textContent, box(t)]);
    labels.forEach(([text, a], i) => {
      if (a.left < frame.left - 2 || a.right > frame.right + 2) clipped.push(text);
      if (a.top < frame.top - 2 || a.bottom > frame.bottom + 2) clipped.push(text);
      for (const [other, b] of labels.slice(0, i)) if (overlap(a, b)) collisions.push([text, other]);
    });
  }
  const page = document.documentElement;
  document.title = encodeURIComponent(JSON.stringify({
    figureHeights: figures.map((figure) => box(figure).height),
    collisions,
    clipped,
    overflow: page.scrollWidth - page.clientWidth,
    height: page.scrollHeight,
    conclusionEnds: box(document.querySelector(".conclusion")).bottom,
    fetched: performance.getEntriesByType("resource").map((entry) => entry.name),
    scripts: document.scripts.length - 1,
    rowNames: [...document.querySelectorAll("tbody th")].map((cell) => cell.textContent),
  }));
});
