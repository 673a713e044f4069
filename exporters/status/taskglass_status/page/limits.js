// What holds tasks back: the limits with their breakers, and the needs.

function limitRule({ rate: starts, per, concurrent, trip_after: trip, by }) {
  return dotted(starts && `${number(starts)} in ${span(per)}`, concurrent && `${number(concurrent)} at once`,
    trip && `trips after ${number(trip)}`, by && `for each ${by}`);
}

function breakerCell({ trip_after: trip, by, open_breakers: open, open_since: since, open_values: values }) {
  if (!open) return trip ? chip("closed", "good") : quiet("–");
  const whose = by && `${values.map((value) => value || `no ${by}`).join(", ")}${open > values.length ? ", …" : ""}`;
  return [chip(by ? `${number(open)} open` : "open", "bad"), caption(dotted(since && `for ${span(report.now - since)}`, whose))];
}

function needCell({ ready, standby, unready_since: since }) {
  if (ready || standby) return ready ? chip("ready", "good") : chip("standby", "idle");
  return [chip("not ready", "bad"), since && caption(`for ${span(report.now - since)}`)];
}

const countCell = (value, tone) => h("td", { class: value && tone ? `number ${tone}` : "number" }, number(value));

function showLimitsAndNeeds() {
  const limits = Object.entries(report.limits).sort(([, a], [, b]) => b.open_breakers - a.open_breakers || b.held - a.held);
  const needs = Object.entries(report.needs).sort(([, a], [, b]) => a.ready - b.ready);
  $("#limits").hidden = !limits.length;
  $("#needs").hidden = !needs.length;
  showTable("limits", "", limits.map(([name, limit]) =>
    h("tr", { "data-id": name, class: limit.open_breakers > 0 && "bad" },
      h("td", {}, h("b", {}, name), caption(limitRule(limit))), h("td", {}, breakerCell(limit)), countCell(limit.running), countCell(limit.held, "warn"))));
  showTable("needs", report.ready ? "the service is ready" : "the service is not ready", needs.map(([name, need]) =>
    h("tr", { "data-id": name, class: !need.ready && !need.standby && "bad" },
      h("td", {}, link("name", name), need.needed_by.length > 0 && caption(`for ${need.needed_by.join(", ")}`)), h("td", {}, needCell(need)), countCell(need.waiting, "warn"))));
}
