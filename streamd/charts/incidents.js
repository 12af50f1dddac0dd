// A list of incidents, beside the explanation of the chosen one.
"use strict";

class IncidentBrowser {
  #list = el("ol");
  #heading = el("div.stack");
  #chart = el("div.chart");
  #actions = el("div.row");
  #listChanges = changes();
  #chartChanges = changes();
  #alerts = [];
  #chosen = null;
  #current = null;
  // A newer incident must not slip under a click that was meant for this one.
  #detail = el(
    "div.stack",
    { onpointerenter: () => this.hold(this.#current) },
    this.#heading,
    this.#chart,
    this.#actions,
  );
  element = el("div.incidents", this.#list, this.#detail);

  /** `actions(alert)` gives the elements under an explanation. `onChoose(alert)` is told of a click in the list. */
  constructor({ actions = () => [], onChoose = () => {} } = {}) {
    Object.assign(this, { actions, onChoose });
  }

  /** Until the reader chooses one, the first is explained. A change in `extra` redraws the actions. */
  show(alerts = this.#alerts, extra = this.extra) {
    [this.#alerts, this.extra] = [alerts, extra];
    this.element.hidden = !alerts.length;
    const current = (this.#current = alerts.find(({ incident }) => incident === this.#chosen) ?? alerts[0]);
    if (!current || !this.#listChanges([alerts.map(({ id }) => id), current.id, extra])) return;
    const focused = this.#list.contains(document.activeElement);
    fill(
      this.#list,
      alerts.map((alert) => this.#item(alert, alert === current)),
    );
    if (focused) this.#list.querySelector("[aria-current=true]").focus({ preventScroll: true });
    this.#explain(current);
  }

  /** Keep an incident in view while newer ones arrive. */
  hold(alert) {
    this.#chosen = alert.incident;
  }

  #item(alert, current) {
    const onclick = () => {
      this.hold(alert);
      this.show();
      this.onChoose(alert);
    };
    const state = alert.status === "firing" ? el("span.pill.bad", "open") : el("span.pill.muted", alert.resolution);
    const title = el("span.clipped", el("b", alert.key ?? alert.pipeline), " ", el("span.muted", startOf(alert)));
    const parts = [title, state, el("span.muted.clipped.wide", withoutKey(alert))];
    return el("li", el("button", { onclick, ariaCurrent: String(current) }, parts));
  }

  #explain(alert) {
    const { features, score, threshold } = alert.details;
    const facts = [
      `${startOf(alert)}${alert.started ? " UTC" : ""}`,
      alert.status === "resolved" &&
        alert.started &&
        `${alert.resolution} after ${duration(alert.time - alert.started)}`,
      threshold != null && `score ${number(score)}, threshold ${number(threshold)}`,
      ...Object.entries(alert.kept ?? {}).map(([name, value]) => `${name} ${JSON.stringify(value)}`),
    ];
    fill(
      this.#heading,
      el("div", el("p.summary", el("b", alert.summary)), el("p.muted", facts.filter(Boolean).join(" · "))),
    );
    fill(this.#actions, this.actions(alert));
    this.#chart.hidden = !features;
    if (features && this.#chartChanges(alert.incident)) deviationChart(this.#chart, features);
  }
}

/** A file with no time field has only lines to go by. */
function startOf({ started, source }) {
  return started || !source ? moment(started) : `line ${number(source.offset)}`;
}

function withoutKey({ key, summary }) {
  return key && summary.startsWith(key) ? summary.slice(key.length).replace(/^:? /, "") : summary;
}
