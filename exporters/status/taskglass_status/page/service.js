// The view of the whole service, which is made of its processes' summaries. It also stands in for
// the view of one process that cannot be reached.

const PROCESSES_NAMED = 4; // In a sentence.
const SLOW_NAMED = 5;
const PRESENCE = {
  awaited: { word: "Awaited", tone: "idle" },
  silent: { word: "Silent", tone: "bad" },
  dead: { word: "Died", tone: "bad" },
};

const STARTING_OR_STOPPING = { word: "Starting or stopping", tone: "idle" };

// The last answer about the whole service, whichever view is shown.
let service = null;

const processWith = (id) => service.processes.find((process) => process.id === id);

function processLinks(ids, changes = {}) {
  const named = ids.slice(0, PROCESSES_NAMED);
  const links = named.map((id) =>
    linkTo({ process: id, ...changes }, processWith(id)?.label ?? id),
  );
  return [separated(links), ids.length > named.length && ` and ${ids.length - named.length} more`];
}

function showServiceHealth(remark) {
  const { health, states, attempts, complete } = report;
  const reasons = health.reasons.map((reason) =>
    h("li", {}, processLinks(reason.processes), ": ", reason.text),
  );
  const unlisted = health.reasons_total - reasons.length;
  const slow = report.slow
    .slice(0, SLOW_NAMED)
    .map((task) =>
      h(
        "li",
        { "data-id": task.id },
        processLinks([task.process]),
        ": ",
        slowSentence(task),
        linkTo({ process: task.process, task: task.id }, "See where it is"),
      ),
    );
  showVerdict(health.status, remark, [
    reasons,
    unlisted > 0 && h("li", {}, `And ${plural(unlisted, "other reason")}.`),
    slow,
    moreSlowNote(slow.length),
  ]);

  const inStates = (...names) => sum(names.map((name) => states[name] ?? 0));
  const figure = (value, exact) => [!exact && h("small", {}, "at least "), number(value)];
  const live = report.processes.filter((process) => process.presence === "live").length;
  const all = report.processes.length;
  update(
    $("#tiles"),
    tile("Live processes", number(live), live < all && "bad", live < all && `of ${number(all)}`),
    tile("Running", figure(inStates("running", "stopping"), complete)),
    tile("Waiting a turn", figure(inStates("ready", "queued"), complete)),
    tile("In backoff", figure(inStates("backoff"), complete), states.backoff > 0 && "warn"),
    tile("Succeeded, 5 min", figure(attempts.succeeded ?? 0, report.attempts_complete)),
    tile(
      "Failed, 5 min",
      figure(attempts.failed ?? 0, report.attempts_complete),
      attempts.failed > 0 && "bad",
    ),
  );
}

function standingOf(process) {
  if (process.presence !== "live") return PRESENCE[process.presence];
  return process.starting_or_stopping ? STARTING_OR_STOPPING : HEALTH[process.status];
}

function processRow(process) {
  const live = process.presence === "live";
  const { word, tone } = standingOf(process);
  const failed = process.attempts?.failed;
  const chips = countChips(process.states, (count, state) => `${number(count)} ${state}`);
  const signs = [
    process.slow_total > 0 && chip("slow attempts", "warn"),
    process.loop_lag >= SLOW_LOOP && chip(`loop lag ${span(process.loop_lag)}`, "bad"),
  ];
  // With a queue, its label has these.
  const whereabouts = !service.queue && [process.host, `pid ${process.pid}`];
  const lastHeard = `last heard ${ago(report.now - process.age)}`;
  return h(
    "tr",
    { "data-id": process.id, class: tone !== "good" && tone },
    cell(
      linkTo({ process: process.id }, h("b", {}, process.label)),
      caption(dotted(whereabouts, process.leader && "leader")),
    ),
    cell(
      chip(word, tone),
      caption(live ? process.started_at && `started ${ago(process.started_at)}` : lastHeard),
    ),
    cell(live && [signs, chips.length ? chips : quiet("Nothing active")]),
    cell(
      live &&
        failed > 0 &&
        toned(
          "bad",
          `${number(failed)} failed`,
          h("span", { class: "narrow-inline" }, " in 5 min"),
        ),
    ),
  );
}

// Lower for worse. The worst come first, so that folding hides only the well ones.
function processRank(process) {
  if (standingOf(process).tone === "idle") return 2;
  if (process.presence !== "live" || process.status === "down") return 0;
  if (process.status === "degraded") return 1;
  return process.slow_total > 0 ? 2 : 3;
}

function slowItem(task) {
  const heading = h(
    "summary",
    {},
    h("span", { class: "quiet when" }, `for ${since(task.started_at)}`),
    h("b", {}, task.name),
    quiet(` in ${processWith(task.process)?.label}`),
  );
  const link = linkTo({ process: task.process, task: task.id }, task.id);
  const isAskedFor = view().get("task") === task.id;
  return h(
    "details",
    { "data-id": task.id, open: isAskedFor && !keepsWhatIsInUse },
    heading,
    h("p", { class: "quiet small" }, "task ", link, " ", tags(task.labels, task.process)),
    task.stack ? stackBlock(task.stack, task.place) : h("p", {}, quiet(NO_FRAME)),
  );
}

function serviceNameRow(name) {
  const { attempts, trouble } = name;
  const link = linkTo({ process: name.processes[0], name: name.name }, h("b", {}, name.name));
  const troubled =
    trouble &&
    caption(
      toned(troubleTone(trouble), TROUBLE[trouble] ?? "failed lately"),
      " in ",
      processLinks(name.troubled, { name: name.name }),
    );
  const chips = countChips(name.states, (count, state) => `${number(count)} ${state}`);
  const failed = attempts.failed > 0 && [" · ", toned("bad", `${number(attempts.failed)} failed`)];
  return h(
    "tr",
    { "data-id": name.name, class: troubleTone(trouble) },
    cell(link, troubled),
    cell(chips.length ? chips : quiet(name.complete ? "Nothing active" : "–")),
    cell(narrowTitle("Last 5 min"), `${number(attempts.succeeded ?? 0)} succeeded`, failed),
    cell(narrowTitle("Last success"), name.last_success ? ago(name.last_success) : quiet("–")),
  );
}

function showSlowAttempts() {
  const total = counted(report.slow_total, report.slow_complete);
  const listed = report.slow.length < report.slow_total && `${report.slow.length} of ${total}`;
  $("#slow").hidden = !report.slow.length;
  update($("#slow small"), dotted(listed, "open one for its stack"));
  update($("#slow .list"), folded("slow", report.slow).map(slowItem));
}

function showServiceNames() {
  const names = folded("work", report.names);
  const total = counted(report.names_total, report.names_complete);
  const listed = names.length < report.names_total ? `${names.length} of ${total}` : total;
  const areExact = report.attempts_complete && names.every((name) => name.complete);
  const caveat =
    !areExact && toned("warn", " · lower bounds, since not every process has told all");
  showTable("work", [`${listed} known, trouble first`, caveat], names.map(serviceNameRow));
}

function showService(remark) {
  const processes = report.processes.toSorted((a, b) => processRank(a) - processRank(b));
  showServiceHealth(remark);
  showTable(
    "processes",
    "worst first; open one for its tasks",
    folded("processes", processes).map(processRow),
  );
  showSlowAttempts();
  showFailures("service");
  showServiceNames();
}
