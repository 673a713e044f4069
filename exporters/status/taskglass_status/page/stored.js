// Stored jobs: their counts in the overview, their lists, and one of them.

const JOB_LISTS = {
  failed: "Gave up",
  waiting: "Waiting",
  running: "Running",
  canceled: "Canceled",
  completed: "Completed",
  schedules: "Schedules",
};
const JOB_ACTIONS = { failed: "retry", canceled: "retry", waiting: "cancel", running: "cancel" };
const JOB_VERBS = { retry: "Retry", cancel: "Cancel" };
const NO_SUCH_JOB = "The queue has no such job. It may have been deleted by now.";
const STACK_ELSEWHERE = "Its stack shows here once the attempt is slow.";

const isStoredId = (id) => /^\d+-[0-9a-f]{16}$/.test(id ?? "");
const isJobFilter = ([key]) => key === "name" || key === "error" || key.startsWith("label.");
const jobFilters = () => filters().filter(isJobFilter);
const jobQuery = () => new URLSearchParams([["state", view().get("jobs")], ...jobFilters()]);
const jobLink = (id, ...children) => linkTo({ job: id }, children);
const jobTone = (state) => (state === "waiting" ? "idle" : resultTone(state));

// Nothing of the present address comes along.
function freshLink(keys, ...children) {
  const href = `#${new URLSearchParams(keys)}`;
  return h("a", { "data-id": href, draggable: "false", href }, children);
}

// The counts in the overview

function backlogRow(jobs) {
  const ofName = jobs.name === "__other__" ? {} : { name: jobs.name };
  const figure = (title, count, list, tone) =>
    countCell(count, tone, [
      narrowTitle(title),
      count ? freshLink({ jobs: list, ...ofName }, number(count)) : quiet("0"),
    ]);
  return h(
    "tr",
    { "data-id": jobs.name, class: jobs.failed > 0 && "bad" },
    cell(
      h("b", {}, jobs.name),
      jobs.oldest_due && caption(`the oldest was due ${ago(jobs.oldest_due)}`),
      !jobs.consumers && caption(toned("warn", "no live process runs it")),
    ),
    figure("Gave up", jobs.failed, "failed", "bad"),
    figure("Due", jobs.due, "waiting"),
    figure("Delayed", jobs.delayed, "waiting"),
    figure("Running", jobs.running, "running"),
  );
}

function showBacklog(isOfWholeService) {
  const { queue } = service;
  $("#backlog").hidden = !queue || !isOfWholeService;
  if ($("#backlog").hidden) return;
  const age = queue.counted_at ? `counted ${ago(queue.counted_at)}` : "not counted yet";
  const links = ["failed", "waiting", "running", "schedules"].map((list) => [
    " · ",
    freshLink({ jobs: list }, JOB_LISTS[list]),
  ]);
  const hasJobs = (jobs) => jobs.failed + jobs.due + jobs.delayed + jobs.running > 0;
  showTable(
    "backlog",
    [age, links],
    folded("backlog", queue.names.filter(hasJobs)).map(backlogRow),
  );
}

// The lists

function jobWhen(job) {
  if (job.finished_at) return ago(job.finished_at);
  if (job.state === "running") {
    return dotted(`for ${since(job.started_at)}`, job.told_to_stop && "told to stop");
  }
  if (job.due_at > report.now) return `due in ${until(job.due_at)}`;
  return dotted(`due ${ago(job.due_at)}`, job.behind_slot && `waits for slot ${job.slot}`);
}

const jobProgress = (job) => job.state === "running" && progressLine(job);

function jobRow(job) {
  return h(
    "tr",
    { "data-id": job.id },
    cell(filterLink("name", job.name), h("div", {}, tags(job.labels))),
    cell(jobWhen(job), jobProgress(job), errorLine(job.error)),
    cell(plural(job.attempts, "attempt")),
    cell(jobLink(job.id, h("code", {}, job.id))),
  );
}

function errorGroupRow(group) {
  const { name, error_type: type } = group;
  const narrowed = { name, error: type, offset: null };
  return h(
    "tr",
    { "data-id": JSON.stringify([name, type]) },
    cell(type ? linkTo(narrowed, h("b", {}, type)) : quiet("No error")),
    cell(name),
    cell(h("div", { class: "clip quiet", title: group.newest_message }, group.newest_message)),
    countCell(group.jobs, null, counted(group.jobs, report.complete)),
  );
}

function scheduleRow(schedule) {
  const { cron, every, next_tick: next } = schedule;
  return h(
    "tr",
    { "data-id": schedule.key },
    cell(h("b", {}, schedule.key)),
    cell(
      freshLink({ jobs: "waiting", name: schedule.name }, schedule.name),
      caption(dotted(Object.entries(schedule.labels).map((label) => label.join("=")))),
    ),
    cell(cron ? [h("code", {}, cron), ` ${schedule.tz}`] : `every ${span(every)}`),
    h(
      "td",
      { title: clock(next) },
      next > report.now ? `next in ${until(next)}` : `was due ${ago(next)}`,
      schedule.missed > 0 && caption(toned("warn", `${number(schedule.missed)} missed`)),
    ),
  );
}

function showStoredPage(id, rows, remark) {
  const offset = Number(view().get("offset")) || 0;
  const total = counted(report.total, report.complete);
  let extent = report.total || !report.complete ? total : "none";
  if (rows.length && rows.length < report.total) {
    extent = `${number(offset + 1)} to ${number(offset + rows.length)} of ${total}`;
  }
  showTable(id, dotted(extent, remark), rows);
  const turn = (text, to) => setter("offset", to || "", { "data-id": text, class: "turn" }, text);
  const next = offset + ROWS;
  update(
    $(`#${id} nav`),
    offset > 0 && turn("Previous", Math.max(offset - ROWS, 0)),
    next < report.total && next <= MAX_OFFSET && turn(`Next ${ROWS}`, next),
  );
}

function showTabs() {
  const tab = ([list, title]) => {
    const href = addressWith({ jobs: list, error: null, offset: null });
    return h("a", { href, "aria-current": list === view().get("jobs") && "page" }, title);
  };
  update($("#tabs"), Object.entries(JOB_LISTS).map(tab));
}

function showJobs() {
  const state = view().get("jobs");
  const remark = !report.complete && "there are too many to go through; an action reaches them all";
  showTabs();
  $("#error-groups").hidden = !report.groups.some((group) => group.error_type);
  showTable(
    "error-groups",
    dotted("click one for only its jobs", !report.groups_complete && "only the largest groups"),
    folded("error-groups", report.groups).map(errorGroupRow),
  );
  update($("#jobs h2 span"), JOB_LISTS[state]);
  showStoredPage("jobs", report.jobs.map(jobRow), remark);
}

function showSchedules() {
  showTabs();
  showStoredPage("schedules", report.schedules.map(scheduleRow));
}

function actionsForJobs() {
  const state = view().get("jobs");
  const action = JOB_ACTIONS[state];
  if (!action) return [];
  const verb = JOB_VERBS[action];
  const howMany = `${counted(report.total, report.complete)} ${state}`;
  const which = jobFilters().map(([key, value]) => `${key.replace(/^label\./, "")}=${value}`);
  const noun = report.total === 1 ? "job" : "jobs";
  return [
    {
      action,
      text: report.complete ? `${verb} all ${number(report.total)}` : `${verb} all that match`,
      applies: report.total > 0 || !report.complete,
      question: `${verb} ${howMany} ${noun}${which.length ? ` with ${which.join(", ")}` : ""}?`,
      path: `jobs/${action}?${jobQuery()}`,
    },
  ];
}

// One job

function limitWords({ name, held_by: heldBy, until: moment }) {
  if (heldBy === "pause") {
    return `Held by ${name}, which was told to retry later · the pause ends in ${until(moment)}`;
  }
  if (heldBy === "breaker") {
    const probe = moment > report.now && `next probe in ${until(moment)}`;
    return dotted(`Held by the open breaker of ${name}`, probe);
  }
  if (heldBy === "rate") {
    return `Held by the rate of ${name} · it has room for this job in ${until(moment)}`;
  }
  if (heldBy === "limit") {
    return `Held by ${name} until one of its running jobs ends`;
  }
  return `Starts in its turn, as ${name} allows`;
}

function jobFacts(job) {
  const process = report.runs_in && processWith(report.runs_in);
  const moment = (title, unix) => unix && fact(title, dotted(clock(unix), ago(unix)));
  return [
    fact("Now", `${JOB_LISTS[job.state]} · `, jobWhen(job), jobProgress(job)),
    ...report.limits.map((limit) => fact("Limit", limitWords(limit))),
    process &&
      fact(
        "Runs in",
        freshLink({ process: process.id }, process.label),
        process.presence !== "live" && [" ", chip(process.presence, "bad")],
      ),
    fact("Attempts", number(job.attempts)),
    job.error && fact("Last error", errorLine(job.error)),
    job.slot && fact("Slot", job.slot),
    Object.keys(job.labels).length > 0 && fact("Labels", tags(job.labels)),
    moment("Enqueued", job.enqueued_at),
    moment("Tick", job.scheduled_at),
    job.priority !== 0 && fact("Priority", `${number(job.priority)} s`),
  ];
}

function showJob() {
  const { job, stack } = report;
  update(
    $("#job-facts h2"),
    job ? [filterLink("name", job.name), " ", chip(job.state, jobTone(job.state))] : "Unknown job ",
    h("code", { class: "quiet" }, report.id),
  );
  update(
    $("#job-facts dl"),
    job ? jobFacts(job) : fact("Now", NO_SUCH_JOB),
  );
  $("#job-stack").hidden = job?.state !== "running";
  if (!(keepsWhatIsInUse && inUse($("#job-stack > div")))) {
    update(
      $("#job-stack > div"),
      stack ? stackBlock(stack, report.place) : h("p", {}, quiet(STACK_ELSEWHERE)),
    );
  }
  const traceback = job?.error?.traceback;
  $("#job-error").hidden = !traceback;
  update($("#job-error > div"), traceback && stackBlock(traceback, report.error_place));
  $("#to-jobs").href = addressWith({ ...toListOfJob(), job: null, task: null });
}

const toListOfJob = () => ({ jobs: view().get("jobs") ?? report.job?.state ?? "failed" });

function actionsForJob() {
  const { job } = report;
  if (!job || !JOB_ACTIONS[job.state]) return [];
  return Object.entries(JOB_VERBS).map(([action, verb]) => ({
    action,
    text: `${verb} job`,
    applies: JOB_ACTIONS[job.state] === action && !job.told_to_stop,
    question: `${verb} ${job.name} (${job.id})?`,
    path: `jobs/${encodeURIComponent(job.id)}/${action}`,
  }));
}
