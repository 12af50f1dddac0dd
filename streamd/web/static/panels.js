// What each kind of pipeline adds to its card. A panel has an `element`, and a `refresh(status)` for each poll.
"use strict";

class IncidentsPanel {
  #verdicts = {};
  #failure = null;
  #browser = new IncidentBrowser({ actions: (alert) => this.#buttons(alert) });
  element = this.#browser.element;

  constructor(call) {
    this.call = call;
    this.element.hidden = true;
  }

  async refresh({ kind, incidents: opened }) {
    if (!opened) return this.#browser.show([]);
    const { incidents } = await this.call("/incidents");
    const feedback = kind === "anomaly" ? await this.call("/feedback") : [];
    this.#verdicts = Object.fromEntries(feedback.map(({ incident, real }) => [incident, real]));
    incidents.sort((a, b) => (b.status === "firing") - (a.status === "firing") || b.started - a.started);
    this.#show(incidents);
  }

  #show(incidents) {
    this.#browser.show(incidents, [{ ...this.#verdicts }, this.#failure]);
  }

  #buttons(alert) {
    if (alert.type !== "anomaly") return [];
    const button = (text, real) =>
      el(
        "button",
        { onclick: () => this.#judge(alert, real), ariaPressed: String(this.#verdicts[alert.incident] === real) },
        text,
      );
    const failed = this.#failure?.incident === alert.incident;
    const note = failed ? el("span.bad", this.#failure.message) : el("span.muted", "Your verdicts tune the threshold.");
    return [button("Real", true), button("False alarm", false), note];
  }

  async #judge(alert, real) {
    this.#browser.hold(alert);
    try {
      await this.call(`/incidents/${encodeURIComponent(alert.incident)}/feedback`, { real });
      [this.#verdicts[alert.incident], this.#failure] = [real, null];
    } catch (error) {
      this.#failure = { incident: alert.incident, message: `Not saved: ${error.message}` };
    }
    this.#show();
  }
}

/** The daemon keeps no history, so the curve starts when the page is opened. */
class LossPanel {
  static POINTS = 300;
  #points = [];
  element = el("div.chart.short.grows", { hidden: true });

  refresh({ events, quality }) {
    const [name, measure] = Object.entries(quality)[0] ?? [];
    if (measure?.model == null || events === this.#points.at(-1)?.events) return;
    this.#points = [...this.#points.filter((point) => point.events < events), { events, ...measure }].slice(
      -LossPanel.POINTS,
    );
    this.element.hidden = this.#points.length < 2;
    const column = (field) => this.#points.map((point) => point[field]);
    curveChart(this.element, name, column("events"), { model: column("model"), baseline: column("baseline") });
  }
}

class ClustersPanel {
  element = el("div.chart.grows", { hidden: true });

  constructor(call) {
    this.call = call;
  }

  async refresh({ parameters, counts }) {
    this.element.hidden = !parameters.clusters;
    if (!parameters.clusters || this.refits === counts.refits) return;
    clusterChart(this.element, await this.call("/clusters"));
    this.refits = counts.refits;
  }
}

class RecommendationsPanel {
  static SHOWN = 5;
  #user = el("input", { placeholder: "A user's id", ariaLabel: "A user's id" });
  #answer = el("div");
  #asked = 0;

  constructor(call) {
    this.call = call;
    const onsubmit = (event) => {
      event.preventDefault();
      this.#recommend();
    };
    this.element = el("div.stack", el("form.row", { onsubmit }, this.#user, el("button", "Recommend")), this.#answer);
  }

  refresh({ events }) {
    if (events && !this.#asked) return this.#recommend();
  }

  #recommend() {
    const user = this.#user.value;
    // In a body, since a browser would take an id such as ".." for a step in the path.
    const asking = this.call("/recommendations", { n: RecommendationsPanel.SHOWN, user: user || null });
    return this.#list(user ? `For ${user}` : "Popular now", asking);
  }

  #similar(item) {
    return this.#list(
      `Like ${item}`,
      this.call(`/items/${encodeURIComponent(item)}/similar?n=${RecommendationsPanel.SHOWN}`),
    );
  }

  async #list(title, asking) {
    const turn = ++this.#asked;
    const row = ({ item, source, rating, score }) => {
      const link = el("button.link", { onclick: () => this.#similar(item), title: "Show similar items" }, item);
      return [link, el("span.muted.unbroken", source), rating, score];
    };
    const shown = await asking.then(
      ({ items }) =>
        items.length ? table([title, "source", "rating", "score"], items.map(row)) : el("p.muted", "Nothing to offer."),
      (error) => el("p.notice.bad", error.message),
    );
    if (turn === this.#asked) fill(this.#answer, shown);
  }
}

// Any kind can open an incident, if only for lost input.
const PANELS = {
  anomaly: [IncidentsPanel],
  regression: [LossPanel, IncidentsPanel],
  classification: [LossPanel, IncidentsPanel],
  clustering: [ClustersPanel, IncidentsPanel],
  recommender: [RecommendationsPanel, IncidentsPanel],
};
