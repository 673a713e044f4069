// Lists of groups of failures. A group keeps its place, and one that is open keeps its text too.

const FAILURE_VERBS = {
  attempt_failed: "failed",
  attempt_timed_out: "timed out",
  attempt_aborted: "force-aborted",
  attempt_canceled: "raised while canceled",
  loop_blocked: "blocked the loop",
  subscriber_failed: "subscriber failed",
  breaker_changed: "breaker opened",
};

function failureVerb({ kind, task, outcome }) {
  if (kind === "loop_blocked" && !task) return "loop blocked";
  return FAILURE_VERBS[kind] ?? outcome ?? kind ?? "failed";
}

function failureCause(event) {
  if (event.error) return errorText(event.error);
  if (event.limit) return `${plural(event.streak ?? 0, "failure")} in a row`;
  return event.detail ?? event.rejection;
}

function failureSummary({ event, count, complete, gave_up: gaveUp }, oldBecause) {
  const verb = failureVerb(event);
  const times = complete ? `×${number(count)}` : `at least ×${number(count)}`;
  const tone = event.kind === "loop_blocked" ? "warn" : "bad";
  return h(
    "summary",
    {},
    h("span", { class: "quiet when" }, event.time_ns ? ago(event.time_ns / 1e9) : "lately"),
    h("b", {}, event.task ?? event.limit),
    " ",
    chip(count === 1 && complete ? verb : `${verb} ${times}`, tone),
    gaveUp > 0 && h("span", { class: "bad gave-up" }, `${counted(gaveUp, complete)} gave up`),
    h("bdi", {}, failureCause(event)),
    oldBecause && [" ", chip(`old: ${oldBecause}`, "idle")],
  );
}

function failureFacts({ event, count, first_at: firstAt }) {
  return dotted(
    event.time_ns && clock(event.time_ns / 1e9),
    event.slot && `slot ${event.slot}`,
    event.attempt > 0 && `attempt ${event.attempt}`,
    event.duration != null && `after ${span(event.duration)}`,
    event.delay != null && `retry in ${span(event.delay)}`,
    event.trace_id && `trace ${event.trace_id}`,
    count > 1 && firstAt && `first seen ${clock(firstAt)}`,
    event.error && event.detail,
  );
}

function gaveUpList({ event, gave_up: total, last_to_give_up: tasks }) {
  if (!tasks?.length) return null;
  const title = tasks.length < total ? `The last ${tasks.length} that gave up:` : "Gave up:";
  const item = (task) =>
    h(
      "li",
      { "data-id": task.id },
      taskLink(task.id, h("code", {}, task.id)),
      " ",
      tags(task.labels),
    );
  return h(
    "div",
    { class: "given-up" },
    h("p", {}, title, " ", isJob(event.mode) && !isStoredId(event.task_id) && quiet(NO_RERUN)),
    h("ul", {}, tasks.map(item)),
  );
}

// In the view of the service, a group names its processes, the one of its latest failure first.
function failureBody(failure, newer) {
  const { event, processes } = failure;
  const process = processes?.[0];
  const task = process ? { process, task: event.task_id } : { task: event.task_id };
  const showLatest = h(
    "button",
    { type: "button", class: "latest" },
    `${number(newer)} more since: show the latest`,
  );
  return h(
    "div",
    {},
    h(
      "p",
      { class: "quiet small" },
      failureFacts(failure),
      event.task_id && [" · task ", linkTo(task, event.task_id)],
    ),
    h(
      "p",
      {},
      processes && ["In ", processLinks(processes, { name: event.task }), " "],
      tags(event.labels, process),
    ),
    evidence(event, failure.place),
    gaveUpList(failure),
    newer > 0 && h("p", {}, showLatest),
  );
}

class FailureList {
  #section;
  #shown = new Map(); // By key, in the order of the screen.
  #fresh = new Map();
  #run = "";

  constructor(section) {
    this.#section = section;
    section.addEventListener("click", ({ target }) => {
      if (target.matches(".latest")) this.#showLatest(target.closest("details"));
    });
  }

  // The ids of groups hold only within one `run`.
  show(failures, run, subtitle) {
    if (!keepsWhatIsInUse) this.#shown.clear();
    this.#run = `${run}/`;
    this.#fresh = new Map(failures.map((failure) => [this.#run + failure.id, failure]));
    const open = new Set([...this.#section.querySelectorAll("details[open]")].map(idOf));
    const next = new Map([...this.#fresh].filter(([key]) => !this.#shown.has(key)));
    for (const [key, failure] of this.#shown) {
      if (open.has(key)) next.set(key, failure);
      else if (this.#fresh.has(key)) next.set(key, this.#fresh.get(key));
    }
    this.#shown = next;
    this.#draw();
    update(this.#section.querySelector("h2 small"), subtitle);
  }

  #draw() {
    const items = [...this.#shown].map(([key, failure]) => {
      const fresh = this.#fresh.get(key);
      const isOfThisRun = key.startsWith(this.#run);
      const oldBecause = !fresh && (isOfThisRun ? "no longer listed" : "from before the restart");
      const newer = fresh ? fresh.count - failure.count : 0;
      return h(
        "details",
        { "data-id": key },
        failureSummary(failure, oldBecause),
        failureBody(failure, newer),
      );
    });
    update(this.#section.querySelector(".list"), items);
  }

  #showLatest(details) {
    this.#shown.set(idOf(details), this.#fresh.get(idOf(details)));
    details.firstChild.focus();
    this.#draw();
  }
}

const recentFailures = new FailureList($("#failures"));
const earlierFailures = new FailureList($("#earlier"));

function failuresSubtitle({ failures, failures_complete: complete }) {
  if (failures.length) {
    return dotted("repeats are grouped; open one for its stack", !complete && "not all are listed");
  }
  return complete ? "none since the start" : "none among those that are remembered";
}

function showFailures(run) {
  recentFailures.show(report.failures, run, failuresSubtitle(report));
  const earlier = report.earlier ?? { failures: [] };
  const subtitle =
    earlier.trouble ?? dotted("from the history", !earlier.failures_complete && "only the latest");
  $("#earlier").hidden = !earlier.failures.length && !earlier.trouble;
  earlierFailures.show(earlier.failures, run, subtitle);
}
