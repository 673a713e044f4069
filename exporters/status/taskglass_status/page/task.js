// The view of one task.

const MAX_ATTEMPTS = 20;
const GAVE_UP = ["failed", "fatal", "force_aborted"];
const NO_FRAME = "No frame to show: it is in native code, or its process does not answer.";

// By number. The service keeps only the last attempt's traceback, and a reader may be on another.
let seenAttempts = new Map();

function fact(title, ...value) {
  return h("div", { "data-id": title }, h("dt", {}, title), h("dd", {}, value));
}

// Those that are known of an active task and of one that ended long ago alike.
function commonFacts(task) {
  const { parent } = report;
  const isStored = isStoredId(report.id);
  const gaveUpInMemory = GAVE_UP.includes(task.outcome) && isJob(task.mode) && !isStored;
  return [
    task.last_error && fact("Last error", errorLine(task.last_error)),
    gaveUpInMemory && fact("Again?", NO_RERUN),
    fact(
      "Kind",
      dotted(task.mode, task.schedule, task.singleton && "singleton"),
      service.queue && isStored && [" · ", freshLink({ job: report.id }, "stored job")],
    ),
    task.slot && fact("Slot", filterLink("slot", task.slot)),
    Object.keys(task.labels).length > 0 && fact("Labels", tags(task.labels)),
    task.parent_id &&
      fact(
        "Parent",
        taskLink(task.parent_id, parent?.name ?? task.parent_id),
        " ",
        parent && stateChips(parent),
      ),
  ];
}

function activeFacts(task) {
  const needs = task.needs.map((name) => filterLink("name", name));
  const limits = task.limits.map((name) => filterLink("held_by", `limit:${name}`, name));
  return [
    fact("Now", why(task), progressLine(task), ownerLine(task)),
    commonFacts(task),
    fact("Added", dotted(clock(task.added_at), ago(task.added_at))),
    needs.length > 0 && fact("Needs", separated(needs)),
    limits.length > 0 && fact("Limits", separated(limits)),
    task.priority !== 0 && fact("Priority", `${number(task.priority)} s`),
  ];
}

function endedFacts(task) {
  const what = task.outcome ? `Ended as ${task.outcome}` : "Its outcome is not known. Last seen";
  return [fact("Now", dotted(what, clock(task.ended_at), ago(task.ended_at))), commonFacts(task)];
}

function showFacts() {
  const known = report.task ?? report.ended;
  const name = known ? filterLink("name", report.name) : "Unknown task";
  update(
    $("#facts h2"),
    name,
    " ",
    known && stateChips(known),
    h("code", { class: "quiet" }, report.id),
  );
  let facts = fact(
    "Now",
    "This process does not know that task. It ended long ago, or is another process's.",
  );
  if (report.task) facts = activeFacts(report.task);
  else if (report.ended) facts = endedFacts(report.ended);
  update($("#facts dl"), facts);
}

function showStack() {
  const { stack, place, task } = report;
  const isBeingCopied = keepsWhatIsInUse && inUse($("#stack > div"));
  $("#stack").hidden = stack == null;
  if (stack == null || isBeingCopied) return;
  update(
    $("#stack small"),
    `attempt ${task.attempts} at ${timeOfDay(report.now)}, most recent call last`,
  );
  update($("#stack > div"), stack ? stackBlock(stack, place) : h("p", {}, quiet(NO_FRAME)));
}

function showChildren() {
  const some = (listed, total, words) => {
    if (!total) return null;
    return `${listed.length < total ? `${listed.length} of ` : ""}${number(total)} ${words}`;
  };
  const subtitle = dotted(
    some(report.failed_children, report.failed_children_total, "failed"),
    some(report.children, report.children_total, "active"),
  );
  $("#children").hidden = !subtitle;
  showTable("children", subtitle, [...report.failed_children, ...report.children].map(taskRow));
}

const hasText = (attempt) => Boolean(attempt.stack || attempt.error?.traceback);

function attemptRow(attempt) {
  const { error, result, trace_id: trace } = attempt;
  const heading = h("summary", {}, error ? errorText(error) : "Where it was");
  const text = hasText(attempt)
    ? h("details", {}, heading, evidence(attempt, attempt.place))
    : errorLine(error);
  return h(
    "tr",
    { "data-id": attempt.attempt },
    cell(`#${attempt.attempt}`),
    h("td", { title: ago(attempt.started_at) }, clock(attempt.started_at)),
    cell(attempt.duration == null ? "–" : span(attempt.duration)),
    cell(chip(result, resultTone(result)), text),
    cell(trace && h("code", {}, trace)),
  );
}

// The report's, each with the text that it had when it was seen, and those that are unfolded.
function attemptsToShow() {
  if (!keepsWhatIsInUse) seenAttempts.clear();
  const unfolded = [...document.querySelectorAll("#attempts tr:has(details[open])")];
  const next = new Map();
  for (const attempt of report.attempts) {
    const seen = seenAttempts.get(attempt.attempt);
    next.set(attempt.attempt, seen && hasText(seen) ? seen : attempt);
  }
  for (const row of unfolded) {
    const seen = seenAttempts.get(Number(idOf(row)));
    if (seen) next.set(seen.attempt, seen);
  }
  seenAttempts = next;
  return [...next.values()];
}

function attemptsSubtitle({ attempts, task }) {
  if (attempts.length >= MAX_ATTEMPTS) return `the last ${MAX_ATTEMPTS}, newest first`;
  if (attempts.length) return "newest first";
  const ended = task ? task.attempts - (task.started_at ? 1 : 0) : null;
  return ended === 0 ? "none has ended" : "none is remembered";
}

function showTask() {
  showFacts();
  showStack();
  showChildren();
  $("#attempts").hidden = !report.name;
  showTable(
    "attempts",
    dotted(attemptsSubtitle(report), report.history_trouble),
    attemptsToShow().map(attemptRow),
  );
}
