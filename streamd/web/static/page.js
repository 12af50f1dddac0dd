// The status page: a card for each pipeline, refreshed from the API. URLs are relative, so a proxy may add a prefix.
"use strict";

const POLL_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 10000;
const RATE_POLLS = 5; // how many polls a rate is averaged over

/** The daemon's reason for refusing a call, or that it did not answer. Any other error is a bug of this page. */
class ApiError extends Error {}

function request(path, options) {
  const url = new URL(path, location.origin + location.pathname); // fetch refuses a URL with a password in it
  return fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
}

/** A call under /v1/pipelines. */
async function api(path, body) {
  const post = body && { method: "POST", body: JSON.stringify(body), headers: { "content-type": "application/json" } };
  let response, answer;
  try {
    response = await request(`v1/pipelines${path}`, post);
    answer = await response.json();
  } catch {
    throw new ApiError(response ? `the server answered with status ${response.status}` : "the daemon does not answer");
  }
  if (!response.ok) throw new ApiError(answer.error);
  return answer;
}

class Card {
  #state = el("span");
  #notices = el("div.stack");
  #figures = el("div.stack");
  #noticeChanges = changes();
  #counts = [];
  unavailable = false;

  constructor({ name, kind, topic }) {
    this.call = (path, body) => api(`/${encodeURIComponent(name)}${path}`, body);
    this.panels = PANELS[kind].map((Panel) => new Panel(this.call));
    const header = el("header", el("h2", name), el("span.muted", `${kind} · ${topic}`), this.#state);
    const parts = [header, this.#notices, this.#figures, ...this.panels.map(({ element }) => element)];
    this.element = el(kind === "anomaly" ? "section.card.wide" : "section.card", { ariaLabel: name }, parts);
  }

  async refresh() {
    this.unavailable = false;
    try {
      const status = await this.call("");
      this.#say(...stateOf(status), status.warnings ?? []);
      const quality = qualityFigures(status.quality);
      fill(this.#figures, figures(this.#vitals(status)), quality.length > 0 && figures(quality));
      await Promise.all(this.panels.map((panel) => panel.refresh(status)));
    } catch (error) {
      if (!(error instanceof ApiError)) return reportError(error);
      [this.#counts, this.unavailable] = [[], true];
      fill(this.#figures);
      this.#say("bad", "unavailable", [error.message]);
    }
  }

  #say(tone, state, notices) {
    if (!this.#noticeChanges([state, notices])) return;
    Object.assign(this.#state, { className: `pill ${tone}`, textContent: state });
    fill(
      this.#notices,
      notices.map((text) => el(`p.notice.${tone === "bad" ? "bad" : "warn"}`, text)),
    );
  }

  #vitals(status) {
    const { kind, events, lag, incidents, open_incidents: open } = status;
    const now = performance.now();
    const [before, then] = this.#counts[0] ?? [];
    this.#counts = [...this.#counts, [events, now]].slice(-RATE_POLLS);
    return [
      ["rate", number(then && Math.max(0, (1000 * (events - before)) / (now - then))), "/s"],
      ["lag", number(lag)],
      ["events", number(events)],
      ...modelFigures(status),
      (kind === "anomaly" || incidents > 0) && [
        "incidents",
        number(incidents),
        open > 0 && el("b.bad", `${number(open)} open`),
      ],
    ];
  }
}

function stateOf({ kind, up, caught_up: caughtUp, events, parameters, quality }) {
  const judged = Object.values(quality).some(({ model }) => model != null);
  const warm = { anomaly: parameters.warm_keys > 0, clustering: parameters.clusters > 0 }[kind] ?? judged;
  if (!up) return ["bad", "stalled"];
  if (!events) return ["warn", "no events yet"];
  if (!warm) return ["warn", "warming up"];
  return caughtUp ? ["good", "learning"] : ["warn", "catching up"];
}

/** A pipeline that has not started cannot say why, but the readiness probe can. */
async function showProblems(suspected) {
  const response = suspected && (await request("-/ready"));
  const problems = response && !response.ok ? `Not ready: ${await response.text()}` : "";
  Object.assign(document.getElementById("problems"), { textContent: problems, hidden: !problems });
}

async function watch() {
  const listChanges = changes();
  const say = (tone, text) =>
    Object.assign(document.getElementById("connection"), { className: `pill ${tone}`, textContent: text });
  let cards = [];
  for (;;) {
    try {
      const listed = await api("");
      if (listChanges(listed)) {
        document.title = `${listed.name} · streamd`;
        fill(document.getElementById("name"), listed.name);
        cards = listed.pipelines.map((pipeline) => new Card(pipeline));
        fill(
          document.querySelector("main"),
          cards.map(({ element }) => element),
        );
      }
      await Promise.all(cards.map((card) => card.refresh()));
      await showProblems(cards.some((card) => card.unavailable));
      say("good", "live");
      document.body.classList.remove("stale");
    } catch (error) {
      say("bad", error instanceof ApiError ? error.message : "the daemon does not answer");
      document.body.classList.add("stale");
    }
    do await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS));
    while (document.hidden);
  }
}

watch();
