// Builds elements and spells numbers. Strings only ever become text nodes, so users' text cannot become markup.
"use strict";

/** `el("p.muted", {title: "x", onclick}, "text", child)`. Null and false children are left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  fill(element, ...children);
  return element;
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
}

/** A function that tells whether its argument differs from the last one. Redrawing would lose focus and selection. */
function changes() {
  let last;
  return (value) => last !== (last = JSON.stringify(value));
}

/** To three digits, or as many more as it takes to show a difference of `step`. */
function number(value, step) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (step > 0 && size > 20 * step) {
    return value.toLocaleString("en", {
      maximumSignificantDigits: Math.min(2 + Math.ceil(Math.log10(size / step)), 15),
    });
  }
  if (size >= 1e15 || (size && size < 1e-4)) return value.toExponential(2);
  if (size >= 1e7) return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
  return value.toLocaleString("en", size >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function duration(milliseconds) {
  const units = [
    ["d", 864e5],
    ["h", 36e5],
    ["min", 6e4],
    ["s", 1e3],
  ];
  const [unit, size] = units.find(([, size]) => milliseconds >= size) ?? units.at(-1);
  return `${+(milliseconds / size).toFixed(1)} ${unit}`;
}

/** In UTC, like the alerts' own text. An event's time may be absurd, so it is held within what a Date can spell. */
function moment(milliseconds) {
  return new Date(Math.min(Math.max(milliseconds, 0), 253402300799e3)).toISOString().slice(0, 19).replace("T", " ");
}

function words(name) {
  return name
    .replaceAll("_", " ")
    .replace(" at ", "@")
    .replace(/\b(mae|rmse|auc|roc|f1|ndcg|mrr)\b/g, (word) => word.toUpperCase());
}

/** Labelled figures, from `[label, value, aside]`. */
function figures(items) {
  const figure = ([label, value, aside]) =>
    el("div", el("dt", label), el("dd", value, aside && el("span.muted", aside)));
  return el("dl.figures", items.filter(Boolean).map(figure));
}

/** What a status says of the events that were not learned, and of what the model holds. */
function modelFigures({ kind, rejected, skipped, keys, parameters }) {
  const needed = parameters.warming_keys > 0 ? `; a key needs ${parameters.warm_up_events} events` : "";
  return [
    rejected > 0 && ["rejected", el("span.warn", number(rejected))],
    skipped > 0 && ["skipped", number(skipped)],
    kind === "anomaly" && ["warmed up", number(parameters.warm_keys), `of ${counted(keys, "key")}${needed}`],
    ...["users", "items", "clusters"].map((name) => parameters[name] > 0 && [name, number(parameters[name])]),
  ];
}

/** Each measure of a status that has a value, beside its naive baseline. */
function qualityFigures(quality) {
  return Object.entries(quality)
    .filter(([, { model }]) => model != null)
    .map(([name, { model, baseline }]) => [
      words(name),
      number(model),
      baseline == null ? null : `baseline ${number(baseline)}`,
    ]);
}

/** A cell that is a number is spelled and aligned as one. */
function table(headings, rows) {
  const style = (column) => (rows.some((row) => typeof row[column] === "number") ? ".number" : "");
  const cell = (value, column) =>
    el(`td${style(column)}`, typeof value === "number" || value == null ? number(value) : value);
  const head = el(
    "tr",
    headings.map((heading, column) => el(`th${style(column)}`, heading)),
  );
  return el(
    "div.scroll",
    el(
      "table",
      el("thead", head),
      el(
        "tbody",
        rows.map((row) => el("tr", row.map(cell))),
      ),
    ),
  );
}
