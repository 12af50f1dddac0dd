// Lays a report out from the JSON that `ReportedReplay.report` gave.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);
const { summary } = report;

/** A place on the x axis. plotly.js would read a number of milliseconds in the reader's time zone. */
const place = (x) => (report.timed ? `${moment(x)}.${String(Math.floor(x) % 1000).padStart(3, "0")}` : x);
const xTitle = report.timed ? undefined : "line";

function card(selector, title, aside, ...parts) {
  const header = title && el("header", el("h2", title), el("span.muted", aside));
  document.querySelector("main").append(el(`section.card${selector}`, header, ...parts));
}

function overview() {
  const { rows, kind, incidents, parameters, quality } = summary;
  const counts = [["rows", number(rows)], ...modelFigures(summary), ...qualityFigures(quality)];
  const cold = kind === "anomaly" && !parameters.warm_keys;
  const notes = [
    cold && `No key sent the ${parameters.warm_up_events} events that it takes to warm up, so nothing was judged.`,
    ...summary.rejects.map(
      ({ count, reason, unit, first }) => `${number(count)} rejected: ${reason} (${unit} ${first.join(", ")})`,
    ),
    ...summary.notes,
  ].filter(Boolean);
  const period = report.timed && el("p.muted", `${moment(report.span[0])} to ${moment(report.span[1])} UTC`);
  const headline =
    (report.headline || period) && el("div", report.headline && el("p.headline", report.headline), period);
  card(
    ".wide",
    null,
    null,
    headline,
    figures(counts),
    notes.map((note) => el("p.notice.warn", note)),
    incidents > 0 && pages(),
  );
}

/** When the incidents opened, and for what. */
function pages() {
  const { causes, keys, counts, edges } = report.pages;
  const chart = draw(el("div.chart.short"), () => {
    const x = counts.map((_, bar) => place((edges[bar] + edges[bar + 1]) / 2));
    const bars = {
      type: "bar",
      x,
      y: counts,
      marker: { color: colour("bad") },
      hovertemplate: "%{y} around %{x}<extra></extra>",
    };
    const yaxis = axis({ title: "incidents", dtick: Math.max(...counts) < 6 ? 1 : undefined });
    return [[bars], { xaxis: axis({ title: xTitle, showgrid: false }), yaxis }];
  });
  return el(
    "div.columns",
    chart,
    table(["For what", "incidents"], causes),
    keys.length > 0 && table(["For which key", "incidents"], keys),
  );
}

/** A panel for each feature of one key, over one x axis. */
function seriesChart(element, { x, features, marks }) {
  const places = x.map(place);
  const predicts = summary.kind === "regression";
  const zigzag = (first, second) => first.flatMap((value, at) => [value, second[at]]);
  element.style.height = `${70 + (features.length > 1 ? 120 : 220) * features.length}px`;
  draw(element, () => {
    const layout = { showlegend: true, hovermode: "closest", annotations: [] };
    layout.xaxis = axis({ title: xTitle, anchor: `y${features.length + 1}` });
    layout.yaxis = { visible: false, range: [0, 1], fixedrange: true };
    const traces = features.flatMap(({ name, least, most, low, high }, panel) => {
      const [top, share] = [1 - panel / features.length, 1 / features.length];
      layout[`yaxis${panel + 2}`] = axis({ domain: [Math.max(0, top - share), top - 0.18 * share], nticks: 5 });
      const title = { text: `<b>${label(name, 40)}</b>`, showarrow: false, font: { color: colour("text") } };
      layout.annotations.push({
        ...title,
        xref: "paper",
        x: 0,
        xanchor: "left",
        yref: "paper",
        y: top - 0.18 * share,
        yanchor: "bottom",
      });
      const twice = zigzag(places, places);
      const observed = line("observed", twice, zigzag(least, most), predicts ? "muted" : "accent", { width: 1 });
      const expected = predicts
        ? [line("predicted", twice, zigzag(low, high), "accent", { width: 1 })]
        : [band(places, low, high)];
      const ordered = predicts ? [observed, ...expected] : [...expected, observed];
      return ordered.map((trace) => ({
        ...trace,
        yaxis: `y${panel + 2}`,
        legendgroup: trace.name,
        showlegend: !panel,
      }));
    });
    const within = marks.filter((mark) => mark >= report.span[0] && mark <= report.span[1]).map(place);
    const rules = line(
      "incident",
      within.flatMap((at) => [at, at, null]),
      within.flatMap(() => [0, 1, null]),
      "bad",
      { width: 1.5 },
    );
    return [[{ ...rules, opacity: 0.55, hoverinfo: "skip" }, ...traces], layout];
  });
}

/** One outline, out along the high ends and back along the low ones. It bridges any point that has no range. */
function band(places, low, high) {
  const known = places.map((_, at) => at).filter((at) => low[at] != null && high[at] != null);
  const back = [...known].reverse();
  const x = [...known, ...back].map((at) => places[at]);
  const y = [...known.map((at) => high[at]), ...back.map((at) => low[at])];
  return { name: "expected", x, y, mode: "none", fill: "toself", fillcolor: colour("band"), hoverinfo: "skip" };
}

/** Gives a function that turns to a key, if it is charted. */
function series() {
  const chart = el("div.chart");
  const name = ({ key, incidents }) =>
    summary.kind === "anomaly" ? `${key} (${counted(incidents, "incident")})` : key;
  const show = () => seriesChart(chart, report.series[choice.selectedIndex]);
  const choice = el(
    "select",
    { onchange: show, ariaLabel: "Key" },
    report.series.map((each) => el("option", name(each))),
  );
  const some =
    summary.keys > report.series.length &&
    el("span.muted", `${report.series.length} of ${number(summary.keys)} keys, those with the most incidents first`);
  const thinned = report.series.some(({ rows, x }) => rows > x.length);
  const title = summary.kind === "anomaly" ? "Observed and expected" : "Observed and predicted";
  const chooser = report.series[0].key != null && el("div.row", choice, some);
  card(
    ".wide",
    title,
    thinned ? "each point spans the extremes of several rows; drag to zoom" : "drag to zoom",
    chooser,
    chart,
  );
  show();
  return (key) => {
    const at = report.series.findIndex((each) => each.key === key);
    if (at >= 0) choice.selectedIndex = at;
    show();
  };
}

function incidents(turnTo) {
  const listed = summary.first_incidents;
  const browser = new IncidentBrowser({ onChoose: ({ key }) => turnTo?.(key) });
  const aside = listed.length < summary.incidents ? `the first ${listed.length} of ${number(summary.incidents)}` : null;
  card(".wide", "Incidents", aside, browser.element);
  browser.show(listed);
}

function curves() {
  for (const curve of report.curves) {
    card(
      "",
      words(curve.name),
      "each event is judged before it is learned",
      curveChart(el("div.chart"), curve.name, curve.events, curve),
    );
  }
}

function clusters(found) {
  card("", "Clusters", "a sample, at the last refit", clusterChart(el("div.chart.grows"), found));
  if (found.elbow.length) card("", "Elbow", "the cost of k-means for each k", elbowChart(el("div.chart.grows"), found));
  const features = found.features.slice(0, 12);
  const row = ({ cluster, share, centre }) => [
    el(
      "span.unbroken",
      el("span", { style: `color: ${clusterColour(cluster)}` }, "● "),
      `${cluster} (${Math.round(100 * share)}%)`,
    ),
    ...features.map((name) => centre[name]),
  ];
  card("", "Centres", "in the features' own units", table(["cluster", ...features], found.clusters.map(row)));
}

function elbowChart(element, { elbow, clusters }) {
  return draw(element, () => {
    const [x, y] = [elbow.map((point) => point.clusters), elbow.map(({ cost }) => cost)];
    const marker = { size: x.map((k) => (k === clusters.length ? 13 : 6)), color: colour("accent"), opacity: 1 };
    const trace = { ...line("cost", x, y, "accent"), mode: "lines+markers", marker };
    return [
      [trace],
      { xaxis: axis({ title: "clusters", dtick: 1 }), yaxis: axis({ title: "cost", rangemode: "tozero" }) },
    ];
  });
}

overview();
if (report.clusters) clusters(report.clusters);
if (summary.kind !== "anomaly") curves();
const turnTo = report.series.length ? series() : null;
if (summary.incidents) incidents(turnTo);
if (summary.kind === "anomaly") curves();
