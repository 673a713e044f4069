// The view of one process: its health, its names, and the lists.

const ROWS = 100;
const MAX_OFFSET = 10000;
const SLOW_LOOP = 0.5;
const SUBSCRIBER_FAILURE_SHOWN = 30; // Seconds.

function kindOf(name) {
  if (name.name === "__other__") return "all names past the first 1,000";
  return name.long_lived ? (name.task?.mode ?? "long-lived") : "job";
}

function nameCell(name, several) {
  const howMany = several && name.failing > 0 && `${number(name.failing)} `;
  const words = name.trouble === "failing" ? [howMany, "failing"] : TROUBLE[name.trouble];
  return cell(
    filterLink("name", name.name),
    caption(kindOf(name), words && [" · ", toned("bad", words)]),
  );
}

// The task that stands for the name, which is its most urgent one.
function exampleTask(task, several) {
  return h(
    "span",
    { "data-id": task.id, class: several && "small below" },
    several && quiet(task.streak > 0 ? "One failing: " : `One ${task.state}: `),
    taskLink(task.id, why(task)),
  );
}

function nowCell(name, several) {
  const { task } = name;
  const chips = countChips(name.states, (count, state) =>
    several ? `${number(count)} ${state}` : state,
  );
  const held = Object.entries(name.held).map(
    ([by, count]) => `${number(count)} held by ${by.replace(":", " ")}`,
  );
  const taskIsFailing = task?.streak > 0;
  return cell(
    h("span", {}, chips, !chips.length && quiet(name.dead ? "No longer runs" : "Nothing active")),
    task && exampleTask(task, several),
    h(
      "div",
      {},
      several && held.length > 0 && caption(dotted(held)),
      task && details(task),
      taskIsFailing ? tags(task.labels) : name.trouble && errorLine(name.last_error),
    ),
  );
}

function lastSuccessCell(name) {
  const { task } = name;
  if (task?.mode === "worker" && !name.last_success) return cell(quiet("–"));
  if (!name.last_success) return cell(quiet("none yet"));
  const neverSucceeded = name.long_lived && task?.streak > 0 && task.streak === task.attempts;
  if (neverSucceeded && sum(name.states) > 1) return cell(quiet("none yet for the failing one"));
  return h("td", { title: clock(name.last_success) }, ago(name.last_success));
}

function nameRow(name) {
  const several = sum(name.states) > 1;
  return h(
    "tr",
    { "data-id": name.name, class: troubleTone(name.trouble) },
    nameCell(name, several),
    nowCell(name, several),
    rateCell(name),
    durationCell(name),
    lastSuccessCell(name),
  );
}

function slotRow(slot) {
  return h(
    "tr",
    { "data-id": slot.slot },
    cell(filterLink("slot", slot.slot)),
    cell(taskLink(slot.owner, slot.name), " ", chip(slot.state, STATE_TONES[slot.state])),
    countCell(slot.queued),
  );
}

function subscriberRow([name, queue]) {
  const figure = (title, value, tone) =>
    countCell(value, tone, [narrowTitle(title), number(value)]);
  return h(
    "tr",
    {},
    cell(name),
    figure("Delivered", queue.delivered),
    figure("Waiting", queue.depth),
    figure("Dropped", queue.dropped, "bad"),
    figure("Errors", queue.errors, "bad"),
  );
}

// The report has a list under `id`, with its total, and perhaps whether that is complete.
function showPagedTable(id, noun, rowOf, remark = "") {
  const rows = report[id].map(rowOf);
  const total = report[`${id}_total`];
  const complete = report[`${id}_complete`] ?? true;
  const offset = Number(view().get(`${id}_offset`)) || 0;
  const end = offset + rows.length;
  const shown = offset > 0 ? rows : folded(id, rows);
  if (offset > 0) $(`#${id} .fold`).hidden = true;

  let subtitle = `${counted(total, complete)} ${filters().length ? "matching" : noun}${remark}`;
  if (!total) subtitle = filters().length ? `none ${noun} and matching now` : "none";
  else if (offset > 0 && rows.length)
    subtitle = `${number(offset + 1)} to ${number(end)} of ${subtitle}`;
  else if (shown.length < total) subtitle = `${number(shown.length)} of ${subtitle}`;
  showTable(id, subtitle, shown);

  const turn = (text, to) =>
    setter(`${id}_offset`, to || "", { "data-id": text, class: "turn" }, text);
  const canTurn = offset + ROWS < total && offset + ROWS <= MAX_OFFSET;
  const hasRest = offset + ROWS < total || !complete;
  const next = canTurn
    ? turn(`Next ${ROWS}`, offset + ROWS)
    : hasRest && quiet(" Filter to see the rest.");
  const isUnfolded = shown.length === rows.length;
  update(
    $(`#${id} nav`),
    offset > 0 && turn("Previous", Math.max(offset - ROWS, 0)),
    isUnfolded && next,
  );
}

function healthNotes() {
  const notes = [...report.health.reasons];
  if (report.loop_lag >= SLOW_LOOP) {
    notes.push(`The event loop is, or just was, blocked for ${span(report.loop_lag)}.`);
  }
  if (!report.health.reasons.length && report.attempts.failed) {
    notes.push(`${plural(report.attempts.failed, "attempt")} failed in the last 5 minutes.`);
  }
  for (const { event } of report.failures) {
    const age = report.now - event.time_ns / 1e9;
    if (event.kind === "subscriber_failed" && age < SUBSCRIBER_FAILURE_SHOWN) {
      notes.push(`${event.detail}: ${event.error?.message}`);
    }
  }
  return notes.map((note) => h("li", {}, note));
}

const slowSentence = (task) =>
  `Task ${task.name} is slow: it has run for ${since(task.started_at)}. `;

function moreSlowNote(listed) {
  const more = report.slow_total - listed;
  return more > 0 && h("li", {}, `Slow too: ${counted(more, report.slow_complete)} more.`);
}

function showProcessHealth(remark) {
  const { attempts, states, loop_lag: lag, concurrency_limit: limit } = report;
  const slow = report.slow.map((task) =>
    h("li", { "data-id": task.id }, slowSentence(task), taskLink(task.id, "See where it is")),
  );
  showVerdict(report.health.status, remark, [healthNotes(), slow, moreSlowNote(slow.length)]);
  update(
    $("#tiles"),
    tile(
      "Running",
      number(states.running + states.stopping),
      null,
      limit && `limit ${number(limit)}`,
    ),
    tile("Waiting a turn", number(states.ready + states.queued)),
    tile("In backoff", number(states.backoff), states.backoff > 0 && "warn"),
    tile("Attempts", rate(sum(attempts))),
    tile("Failed, 5 min", number(attempts.failed), attempts.failed > 0 && "bad"),
    tile("Loop lag", span(lag), lag >= SLOW_LOOP && "bad"),
  );
}

function showProcess(remark) {
  const splitsNames = filters().some(([key]) => key !== "name" && key !== "search");
  const aboutNames =
    ", trouble first" + (splitsNames ? "; the figures are for all of a name's tasks" : "");
  showProcessHealth(remark);
  showPagedTable("names", "known", nameRow, aboutNames);
  showFailures(`${report.pid}/${report.started_at}`);
  showTimeline();
  showLimitsAndNeeds();
  showPagedTable("tasks", "active", taskRow);
  showPagedTable("slots", "busy", slotRow);
  showTable(
    "subscribers",
    "events since the process started",
    Object.entries(report.subscribers).map(subscriberRow),
  );
  if (!filters().length) {
    update(
      $("#known-names"),
      report.names.map(({ name }) => h("option", { value: name })),
    );
  }
}
