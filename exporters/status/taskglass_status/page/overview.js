// The first screen: health, the names, and the lists.

const ROWS = 100;
const MAX_OFFSET = 10000;
const FOLDED_ROWS = 12;
const SLOW_LOOP = 0.5;
const HEALTH = { ok: ["Healthy", "good"], degraded: ["Degraded", "warn"], down: ["Down", "bad"] };
const TROUBLE = {
  dead: "ended by failure", abandoned: "abandoned", overdue: "overdue", failing: "failing",
  blocking: "blocks the loop", slow: "slow",
};

function nameRow(name) {
  const { task, states, trouble } = name;
  const several = sum(states) > 1;
  const chips = Object.entries(STATE_TONES)
    .filter(([state]) => states[state])
    .map(([state, tone]) => chip(several ? `${number(states[state])} ${state}` : state, tone));
  const held = several && Object.entries(name.held).map(([by, count]) => `${number(count)} held by ${by.replace(":", " ")}`);
  const kind = name.name === "__other__" ? "all names past the first 1,000" : name.long_lived ? (task?.mode ?? "long-lived") : "job";
  const lastError = !task && trouble in TROUBLE && report.failures.find(({ event }) => event.task === name.name)?.event.error;
  return h("tr", { "data-id": name.name, class: trouble in TROUBLE ? "bad" : trouble && "warn" },
    h("td", {}, link("name", name.name), caption(kind, trouble in TROUBLE && [" · ", h("span", { class: "bad" }, TROUBLE[trouble])])),
    h("td", {},
      h("span", {}, chips, !chips.length && quiet(name.dead ? "No longer runs" : "Nothing active")),
      task && h("span", { "data-id": task.id, class: several && "small below" }, several && quiet(`One ${task.state}: `), taskLink(task.id, why(task))),
      h("div", {}, held?.length > 0 && caption(dotted(held)), task && details(task), errorLine(lastError))),
    h("td", {}, rateCell(name)),
    h("td", {}, durationCell(name)),
    h("td", { title: name.last_success && clock(name.last_success) }, name.last_success ? ago(name.last_success) : quiet(task?.mode === "worker" ? "–" : "none yet")));
}

const offsetOf = (id) => Number(view().get(`${id}_offset`)) || 0;

// Long tables are folded, so that they do not push the failures out of sight, and then come in pages.
function showLongTable(id, subtitle, rows, hasMore) {
  const offset = offsetOf(id);
  const fold = $(`#${id} .fold`);
  const open = offset > 0 || fold.ariaExpanded === "true";
  showTable(id, subtitle, open ? rows : rows.slice(0, FOLDED_ROWS));
  fold.hidden = offset > 0 || rows.length <= FOLDED_ROWS;
  update(fold, open ? "Show fewer" : `Show ${rows.length - FOLDED_ROWS} more`);
  const turn = (text, to) => setter(`${id}_offset`, to || "", { "data-id": text }, text);
  const next = hasMore && (offset + ROWS <= MAX_OFFSET ? turn(`Next ${ROWS}`, offset + ROWS) : quiet(" Filter to see the rest."));
  update($(`#${id} nav`), offset > 0 && turn("Previous", Math.max(offset - ROWS, 0)), next);
}

function showHealth() {
  const { health, attempts, states, slow, loop_lag: lag, concurrency_limit: limit } = report;
  const [word, tone] = HEALTH[health.status];
  const messages = [...health.reasons];
  if (lag >= SLOW_LOOP) messages.push(`The event loop is, or just was, blocked for ${span(lag)}.`);
  if (!health.reasons.length && attempts.failed) messages.push(`${plural(attempts.failed, "attempt")} failed in the last 5 minutes.`);
  for (const { event } of report.failures) {
    const fresh = event.kind === "subscriber_failed" && report.now - event.time_ns / 1e9 < 30;
    if (fresh) messages.push(`${event.detail}: ${event.error?.message}`);
  }
  const slowItems = slow.map((task) => h("li", { "data-id": task.id },
    `Task ${task.name} is slow: it has run for ${span(report.now - task.started_at)}. `, taskLink(task.id, "See where it is")));
  const others = report.slow_total > slow.length && h("li", {}, `${number(report.slow_total - slow.length)} more are slow.`);
  $("#health").className = tone;
  update($("#verdict"), word);
  update($("#reasons"), messages.map((message) => h("li", {}, message)), slowItems, others);
  const tile = (title, value, shade, extra) =>
    h("div", {}, h("dt", {}, title), h("dd", { class: shade }, value, extra && h("small", {}, ` ${extra}`)));
  update($("#tiles"),
    tile("Running", number(states.running + states.stopping), null, limit && `limit ${number(limit)}`),
    tile("Waiting a turn", number(states.ready + states.queued)),
    tile("In backoff", number(states.backoff), states.backoff > 0 && "warn"),
    tile("Attempts", rate(sum(attempts))),
    tile("Failed, 5 min", number(attempts.failed), attempts.failed > 0 && "bad"),
    tile("Loop lag", span(lag), lag >= SLOW_LOOP && "bad"));
}

function showLists() {
  const { names, tasks, slots } = report;
  const some = (id, shown, all, noun) => {
    if (!shown) return filters().length ? "none match" : "none";
    const offset = offsetOf(id);
    return `${offset ? `${number(offset + 1)} to ${number(offset + shown)} of ` : shown < all ? `${number(shown)} of ` : ""}${number(all)} ${noun}`;
  };
  const splits = filters().some(([key]) => key !== "name" && key !== "search");
  const order = names.length ? `, trouble first${splits ? "; the figures are for all of a name's tasks" : ""}` : "";
  showLongTable("names", some("names", names.length, report.names_total, "in all") + order, names.map(nameRow), offsetOf("names") + names.length < report.names_total);
  showLongTable("tasks", some("tasks", tasks.length, report.active, "active"), tasks.map(taskRow), report.more_tasks);
  showLongTable("slots", some("slots", slots.length, report.busy_slots, "busy"), slots.map((slot) =>
    h("tr", { "data-id": slot.slot }, h("td", {}, link("slot", slot.slot)), h("td", {}, taskLink(slot.owner, slot.name), " ", chip(slot.state, STATE_TONES[slot.state])), countCell(slot.queued))));
  showTable("subscribers", "events since the process started", Object.entries(report.subscribers).map(([name, queue]) =>
    h("tr", {}, h("td", {}, name), countCell(queue.delivered), countCell(queue.depth), countCell(queue.dropped, "bad"), countCell(queue.errors, "bad"))));
}

function showOverview() {
  showHealth();
  showLists();
  showFailures();
  showTimeline();
  showLimitsAndNeeds();
  if (!filters().length) update($("#known-names"), report.names.map(({ name }) => h("option", { value: name })));
}

$("#overview").addEventListener("click", ({ target }) => {
  if (!target.matches(".fold")) return;
  target.ariaExpanded = target.ariaExpanded !== "true";
  showLists();
});
