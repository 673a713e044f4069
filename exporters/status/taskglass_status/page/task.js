// The view of one task.

const fact = (title, ...value) => h("div", { "data-id": title }, h("dt", {}, title), h("dd", {}, value));

function taskFacts({ task, parent }) {
  return [
    fact("Now", why(task), progressLine(task)),
    task.last_error && fact("Last error", errorLine(task.last_error)),
    fact("Kind", dotted(task.mode, task.schedule, task.singleton && "singleton")),
    fact("Added", `${clock(task.added_at)} · ${ago(task.added_at)}`),
    task.slot && fact("Slot", link("slot", task.slot)),
    Object.keys(task.labels).length > 0 && fact("Labels", tags(task.labels)),
    task.needs.length > 0 && fact("Needs", separated(task.needs.map((name) => link("name", name)))),
    task.limits.length > 0 && fact("Limits", task.limits.join(", ")),
    task.priority !== 0 && fact("Priority", `${number(task.priority)} s`),
    task.parent_id && fact("Parent", taskLink(task.parent_id, parent?.name ?? task.parent_id), " ", parent && stateChips(parent)),
  ];
}

function attemptRow(attempt) {
  const { error, result, trace_id: trace } = attempt;
  const hasText = attempt.stack || error?.traceback;
  const what = error ? errorText(error) : "Where it was";
  return h("tr", { "data-id": attempt.attempt },
    h("td", {}, `#${attempt.attempt}`),
    h("td", { title: ago(attempt.started_at) }, clock(attempt.started_at)),
    h("td", {}, attempt.duration == null ? "–" : span(attempt.duration)),
    h("td", {}, chip(result, resultTone(result)),
      hasText ? h("details", {}, h("summary", {}, what), evidence(attempt, attempt.place)) : errorLine(error)),
    h("td", {}, trace && h("code", {}, trace)));
}

function showStack({ stack, place, task }) {
  $("#stack").hidden = stack == null;
  // Text that is selected is about to be copied.
  if (stack == null || (keepsWhatIsInUse && inUse($("#stack > div")))) return;
  update($("#stack small"), `attempt ${task.attempts} at ${timeOfDay(report.now)}, most recent call last`);
  update($("#stack > div"), stack ? stackBlock(stack, place) : h("p", {}, quiet("No frame to show: it is in native code, or its process does not answer.")));
}

function showTask() {
  const { task, attempts, children, children_total: total } = report;
  const unknown = report.name
    ? "This process no longer holds the task. These attempts are what was kept of it."
    : "This process does not know that task. It ended long ago, or is another process's.";
  update($("#facts h2"), report.name ? link("name", report.name) : "Unknown task", " ", task && stateChips(task), h("code", { class: "quiet" }, report.id));
  update($("#facts dl"), task ? taskFacts(report) : fact("Now", unknown));
  showControl();
  showStack(report);
  $("#children").hidden = !total;
  showTable("children", `${children.length < total ? `${children.length} of ` : ""}${number(total)} active`, children.map(taskRow));
  const note = attempts.length ? "newest first" : task?.attempts > (task?.started_at ? 1 : 0) ? "none is remembered" : "none has ended";
  $("#attempts").hidden = !report.name;
  showTable("attempts", dotted(note, report.history_trouble), attempts.map(attemptRow));
}
