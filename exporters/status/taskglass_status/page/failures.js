// The groups of recent failures. One that is open is being read, so it keeps its place and its text.

const FAILURES = {
  attempt_failed: "failed", attempt_timed_out: "timed out", attempt_aborted: "force-aborted",
  attempt_canceled: "raised while canceled", loop_blocked: "blocked the loop",
  subscriber_failed: "subscriber failed", breaker_changed: "breaker opened",
};

let shownFailures = new Map();

function failureVerb({ kind, task, outcome }) {
  if (kind === "loop_blocked" && !task) return "loop blocked";
  return FAILURES[kind] ?? outcome ?? kind;
}

function failureSummary({ event, count }, old) {
  const what = event.error ? errorText(event.error) : event.limit ? `${plural(event.streak, "failure")} in a row` : (event.detail ?? event.rejection);
  const verb = failureVerb(event);
  return h("summary", {},
    h("span", { class: "quiet when" }, ago(event.time_ns / 1e9)),
    h("b", {}, event.task ?? event.limit), " ",
    chip(count > 1 ? `${verb} ×${number(count)}` : verb, event.kind === "loop_blocked" ? "warn" : "bad"),
    h("bdi", {}, what), old && [" ", chip(`old: ${old}`, "idle")]);
}

function failureBody({ event, count, first_at: first, place }, newer) {
  const facts = dotted(
    clock(event.time_ns / 1e9), event.slot && `slot ${event.slot}`,
    event.attempt > 0 && `attempt ${event.attempt}`, event.duration != null && `after ${span(event.duration)}`,
    event.delay != null && `retry in ${span(event.delay)}`, event.trace_id && `trace ${event.trace_id}`,
    count > 1 && `first seen ${clock(first)}`, event.error && event.detail);
  return h("div", {},
    h("p", { class: "quiet small" }, facts, event.task_id && [" · task ", taskLink(event.task_id, event.task_id)]),
    event.labels && h("p", {}, tags(event.labels)),
    evidence(event, place),
    newer > 0 && h("p", {}, h("button", { type: "button", class: "latest" }, `${number(newer)} more since: show the latest`)));
}

function showFailures() {
  const list = $("#failures .list");
  const run = `${report.pid}/${report.started_at}/`;
  const fresh = new Map(report.failures.map((each) => [run + each.id, each]));
  const open = [...list.querySelectorAll("details[open]")].map(idOf).filter((key) => keepsWhatIsInUse && shownFailures.has(key));
  const order = open.length ? [...[...fresh.keys()].filter((key) => !shownFailures.has(key)), ...shownFailures.keys()] : [...fresh.keys()];
  const failureOf = (key) => (open.includes(key) && shownFailures.get(key)) || fresh.get(key);
  shownFailures = new Map(order.map((key) => [key, failureOf(key)]).filter(([, failure]) => failure));
  update(list, [...shownFailures].map(([key, failure]) => {
    const old = !fresh.has(key) && (key.startsWith(run) ? "no longer listed" : "from before the restart");
    return h("details", { "data-id": key }, failureSummary(failure, old), failureBody(failure, fresh.get(key)?.count - failure.count));
  }));
  const forgotten = report.failures_forgotten > 0 && `${plural(report.failures_forgotten, "older group")} made room for these`;
  update($("#failures small"), shownFailures.size ? dotted("repeats are grouped; open one for its stack", forgotten) : "none");
}

$("#failures").addEventListener("click", ({ target }) => {
  if (!target.matches(".latest")) return;
  const details = target.closest("details");
  shownFailures.set(idOf(details), null);
  details.firstChild.focus();
  showFailures();
});
