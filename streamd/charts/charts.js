// The charts, drawn by plotly.js in the stylesheet's colours.
"use strict";

const CLUSTER_COLOURS = ["#3f74f0", "#f08c2e", "#21a876", "#b05ce0", "#e0527e", "#20a9c9", "#b39b16", "#8891a5"];

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/** plotly.js reads tags, links and `%{...}` in its labels. This keeps users' text as text, and short. */
function label(text, most = 28) {
  const letters = [...String(text)];
  const short = letters.length > most ? `${letters.slice(0, most - 1).join("")}…` : letters.join("");
  return short.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);
}

function axis(settings = {}) {
  const { title, ...rest } = settings;
  const line = colour("line");
  return {
    gridcolor: line,
    linecolor: line,
    zeroline: false,
    automargin: true,
    title: { text: title, standoff: 8 },
    ...rest,
  };
}

/** Draws `figure()`, which gives `[traces, layout]`, and again whenever the theme or the element's size changes. */
function draw(element, figure) {
  if (!element.redraw) new ResizeObserver(() => element.redraw()).observe(element);
  element.redraw = () => {
    if (!element.clientWidth) return;
    const [traces, layout] = figure();
    const base = {
      width: element.clientWidth,
      height: element.clientHeight,
      font: { family: colour("font"), size: 11, color: colour("muted") },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      margin: { l: 8, r: 8, t: 8, b: 8 },
      showlegend: false,
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must scroll the page
    };
    Plotly.react(element, traces, { ...base, ...layout }, { displayModeBar: false, showTips: false });
  };
  element.redraw();
  return element;
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const element of document.querySelectorAll(".chart")) element.redraw?.();
});

function line(name, x, y, shade, style = {}) {
  return { name, x, y, mode: "lines", line: { color: colour(shade), width: 1.8, ...style } };
}

/** A measure of quality as events were learned, beside its baseline. */
function curveChart(element, name, events, { model, baseline }) {
  return draw(element, () => {
    const traces = [line("model", events, model, "accent")];
    if (baseline?.some((value) => value != null))
      traces.push(line("baseline", events, baseline, "muted", { dash: "dot" }));
    // The first few events give wild values, which would flatten the rest.
    const settled = traces.flatMap(({ y }) => y.slice(y.length >> 4)).filter((value) => value != null);
    const yaxis = axis({ title: words(name), range: [0, 1.15 * Math.max(...settled) || 1] });
    return [traces, { showlegend: true, hovermode: "x unified", xaxis: axis({ title: "events" }), yaxis }];
  });
}

/** Where each feature lay, on a scale that runs from -1 to 1 over its expected range, and is logarithmic beyond. */
function deviationChart(element, features) {
  const shown = features.slice(0, 6);
  const places = shown.map(({ value, usual, expected: [low, high] }) => {
    const place = (value - usual) / (value > usual ? high - usual : usual - low) || 0;
    return Math.abs(place) <= 1 ? place : Math.sign(place) * Math.min(1 + Math.log10(Math.abs(place)), 2.5);
  });
  const reach = (sign) => sign * (0.5 + Math.max(1, ...places.map((place) => sign * place)));
  const rows = shown.map((_, row) => row);
  element.style.height = `${34 + 40 * shown.length}px`;
  return draw(element, () => {
    const ranges = { type: "bar", orientation: "h", y: rows, x: rows.map(() => 2), base: -1, width: 0.22 };
    const ends = (side) => ({
      x: rows.map(() => (side ? 1 : -1)),
      y: rows.map((row) => row + 0.3),
      text: shown.map(({ expected }) => number(expected[side], expected[1] - expected[0])),
      mode: "text",
      textfont: { size: 10 },
    });
    const shades = shown.map(({ share }) => colour(share >= 0.2 * shown[0].share ? "bad" : "accent"));
    const values = {
      x: places,
      y: rows,
      mode: "markers+text",
      marker: { size: 11, color: shades },
      text: shown.map(({ value, expected: [low, high] }) => `<b>${number(value, high - low)}</b>`),
      textposition: "top center",
      textfont: { color: shades, size: 12 },
    };
    const names = shown.map(({ name, share }) => `${label(name, 18)}  ${Math.round(100 * share)}% `);
    const fixed = { showgrid: false, showline: false, fixedrange: true };
    const layout = {
      hovermode: false,
      annotations: [
        {
          text: "blame ",
          xref: "paper",
          x: 0,
          xanchor: "right",
          yref: "paper",
          y: 0,
          yanchor: "top",
          showarrow: false,
        },
      ],
      xaxis: axis({ ...fixed, range: [reach(-1), reach(1)], tickvals: [0], ticktext: ["expected range"] }),
      yaxis: axis({ ...fixed, range: [shown.length - 0.5, -0.6], tickvals: rows, ticktext: names }),
    };
    return [[{ ...ranges, marker: { color: colour("band") } }, ends(0), ends(1), values], layout];
  });
}

function clusterColour(cluster) {
  return CLUSTER_COLOURS[cluster % CLUSTER_COLOURS.length];
}

/** A sample of events on the first two principal components, from the answer to `GET /clusters`. */
function clusterChart(element, { clusters, points, explained_variance: explained }) {
  const title = (at) => `component ${at + 1}${explained[at] ? ` (${Math.round(100 * explained[at])}%)` : ""}`;
  return draw(element, () => {
    const traces = clusters.map(({ cluster, share, centre }) => {
      const own = points.filter((point) => point.cluster === cluster);
      const features = Object.entries(centre)
        .slice(0, 8)
        .map(([name, value]) => `<br>${label(name)} ${number(value)}`);
      return {
        name: `${cluster} (${Math.round(100 * share)}%)`,
        x: own.map(({ x }) => x),
        y: own.map(({ y }) => y),
        mode: "markers",
        marker: { size: 5, opacity: 0.7, color: clusterColour(cluster) },
        hovertemplate: `<b>centre of cluster ${cluster}</b>${features.join("")}<extra></extra>`,
      };
    });
    return [
      traces,
      { showlegend: clusters.length <= 12, xaxis: axis({ title: title(0) }), yaxis: axis({ title: title(1) }) },
    ];
  });
}
