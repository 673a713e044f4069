// What holds tasks back: the limits with their breakers, and the needs.

const NEEDED_BY_LISTED = 20;

function limitRule(limit) {
  return dotted(
    limit.rate && `${number(limit.rate)} in ${span(limit.per)}`,
    limit.concurrent && `${number(limit.concurrent)} at once`,
    limit.trip_after && `trips after ${number(limit.trip_after)}`,
    limit.pause_on_retry_after && "pauses on retry_after",
    limit.by && `for each ${limit.by}`,
  );
}

function breakerCell(limit) {
  const open = limit.open_breakers;
  if (!open) return cell(limit.trip_after ? chip("closed", "good") : quiet("–"));
  const values = limit.open_values.map((value) => value || `no ${limit.by}`);
  if (open > values.length) values.push("…");
  return cell(
    chip(limit.by ? `${number(open)} open` : "open", "bad"),
    caption(
      dotted(limit.open_since && `for ${since(limit.open_since)}`, limit.by && values.join(", ")),
    ),
  );
}

function pauseCaption(limit) {
  if (!limit.paused) return null;
  const which = limit.by ? `${number(limit.paused)} paused, the last` : "paused";
  return caption(`${which} for another ${until(limit.paused_until)}`);
}

function heldCell(count, holder) {
  const link = setter(
    "held_by",
    holder,
    { class: "link", title: "Show the held tasks" },
    number(count),
  );
  return count ? countCell(count, "warn", link) : countCell(0);
}

function limitRow([name, limit]) {
  const holder = `limit:${name}`;
  return h(
    "tr",
    { "data-id": name, class: limit.open_breakers > 0 && "bad" },
    cell(filterLink("held_by", holder, name), caption(limitRule(limit)), pauseCaption(limit)),
    breakerCell(limit),
    countCell(limit.running),
    heldCell(limit.held, holder),
  );
}

function needCell(need) {
  if (need.ready) return cell(chip("ready", "good"));
  if (need.standby) return cell(chip("standby", "idle"));
  return cell(
    chip("not ready", "bad"),
    need.unready_since && caption(`for ${since(need.unready_since)}`),
  );
}

function needRow([name, need]) {
  const dependents =
    need.needed_by.join(", ") + (need.needed_by.length < NEEDED_BY_LISTED ? "" : ", …");
  return h(
    "tr",
    { "data-id": name, class: !need.ready && !need.standby && "bad" },
    cell(filterLink("name", name), dependents && caption(`for ${dependents}`)),
    needCell(need),
    heldCell(need.waiting, `need:${name}`),
  );
}

function showLimitsAndNeeds() {
  const limits = Object.entries(report.limits);
  limits.sort(([, a], [, b]) => b.open_breakers - a.open_breakers || b.held - a.held);
  $("#limits").hidden = !limits.length;
  showTable("limits", "", limits.map(limitRow));

  const needs = Object.entries(report.needs);
  needs.sort(([, a], [, b]) => a.ready - b.ready);
  $("#needs").hidden = !needs.length;
  showTable(
    "needs",
    report.ready ? "the process is ready" : "the process is not ready",
    needs.map(needRow),
  );
}
