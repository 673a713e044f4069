// What several views show.

const HEALTH = {
  ok: { word: "Healthy", tone: "good" },
  degraded: { word: "Degraded", tone: "warn" },
  down: { word: "Down", tone: "bad" },
};
// The serious kinds.
const TROUBLE = {
  dead: "ended by failure",
  abandoned: "abandoned",
  overdue: "overdue",
  failing: "failing",
  blocking: "blocks the loop",
  slow: "slow",
};
const STATE_TONES = {
  abandoned: "bad",
  stopping: "warn",
  backoff: "warn",
  running: "busy",
  ready: "idle",
  queued: "idle",
  paused: "idle",
  scheduled: "idle",
  standby: "idle",
};
const RESULT_TONES = { succeeded: "good", completed: "good", canceled: "idle", running: "busy" };
const FOLDED_ROWS = 12;
const NO_RERUN =
  "A job that was added in memory cannot be run again from here, since its arguments go when it " +
  "ends. The application must add it again.";

const resultTone = (result) => RESULT_TONES[result] ?? "bad";
const troubleTone = (trouble) => (trouble in TROUBLE ? "bad" : trouble && "warn");
const isJob = (mode) => mode === "once" || mode === "restartable";
const isInAttempt = (task) => task.state === "running" || task.state === "stopping";

const chip = (text, tone) => h("span", { class: `chip ${tone}` }, text.replace("_", " "));
const quiet = (...parts) => h("span", { class: "quiet" }, parts);
const toned = (tone, ...parts) => h("span", { class: tone }, parts);
const caption = (...parts) => h("div", { class: "quiet small" }, parts);
const cell = (...parts) => h("td", {}, parts);
const separated = (nodes) => nodes.flatMap((node, index) => (index ? [", ", node] : [node]));

function countCell(value, tone, content = number(value)) {
  return h("td", { class: value && tone ? `number ${tone}` : "number" }, content);
}

function tile(title, value, tone = null, remark = null) {
  const small = remark && h("small", {}, ` ${remark}`);
  return h("div", {}, h("dt", {}, title), h("dd", { class: tone }, value, small));
}

// Pressing it sets one key of the address, or with no value takes it out.
function setter(key, value, attributes, ...children) {
  const data = { "data-id": `${key}=${value}`, "data-key": key, "data-value": value };
  return h("button", { type: "button", ...data, ...attributes }, children);
}

const filterLink = (key, value, text = value) => setter(key, value, { class: "link" }, text);

// Not draggable, so that its text can be selected.
function linkTo(changes, ...children) {
  const href = addressWith(changes);
  return h("a", { "data-id": href, draggable: "false", href }, children);
}

const taskLink = (id, ...children) => linkTo({ task: id }, children);
const labelText = (key, value) => [h("bdi", {}, key), "=", h("bdi", {}, value)];

// With a process, they filter that one's view.
function tags(labels = {}, process = null) {
  return Object.entries(labels).map(([key, value]) => {
    const attributes = {
      class: "tag",
      title: `Show only ${key}=${value}`,
      "data-process": process,
    };
    return setter(`label.${key}`, value, attributes, labelText(key, value));
  });
}

function stateChips(task) {
  return [
    task.outcome && chip(task.outcome, resultTone(task.outcome)),
    task.state in STATE_TONES && chip(task.state, STATE_TONES[task.state]),
    task.slow && chip("slow", "warn"),
  ];
}

// One chip for each state that has tasks, with the words that `textOf` gives for it.
function countChips(states, textOf) {
  return Object.entries(STATE_TONES)
    .filter(([state]) => states[state])
    .map(([state, tone]) => chip(textOf(states[state], state), tone));
}

function why(task) {
  const moment = task.started_at || task.held_until || task.next_start;
  return h("span", { title: moment && clock(moment) }, dotted(task.why, when(task)));
}

function progressLine({ progress, started_at: running }) {
  if (!progress || !running) return null;
  const { done, total, fields } = progress;
  const amount = total == null ? `${number(done)} done` : `${number(done)} of ${number(total)}`;
  const others = Object.entries(fields).map(([key, value]) => `${key}: ${value}`);
  return caption(total > 0 && h("progress", { value: done, max: total }), dotted(amount, others));
}

function errorLine(error) {
  return error && h("div", { class: "bad small clip", title: errorText(error) }, errorText(error));
}

function ownerLine({ slot_owner: owner }) {
  return owner && caption("Behind ", taskLink(owner.id, owner.name));
}

function details(task) {
  return [progressLine(task), ownerLine(task), task.streak > 0 && errorLine(task.last_error)];
}

// Also for a task of which only the ending is known.
function taskRow(task) {
  const now = task.why
    ? [why(task), details(task)]
    : [ago(task.ended_at), errorLine(task.last_error)];
  return h(
    "tr",
    { "data-id": task.id },
    cell(filterLink("name", task.name), h("div", {}, tags(task.labels))),
    cell(stateChips(task)),
    cell(now),
    cell(task.slot && filterLink("slot", task.slot)),
    cell(taskLink(task.id, h("code", {}, task.id))),
  );
}

// A stack or traceback, with the application's innermost frame and its source line marked.
function stackBlock(text, place) {
  const lines = text.split(/^/m);
  const start = place ? lines.findLastIndex((line) => line.trimEnd().endsWith(place)) : -1;
  if (start < 0) return h("pre", {}, text);
  const indent = (line = "") => line.search(/[^ |]/);
  const hasSource = indent(lines[start + 1]) > indent(lines[start]);
  const end = start + (hasSource ? 2 : 1);
  const part = (from, to) => lines.slice(from, to).join("");
  return h("pre", {}, part(0, start), h("mark", {}, part(start, end)), part(end));
}

// What an event or an attempt recorded of where it was and what it raised.
function evidence({ stack, error }, place) {
  return [
    stack && stackBlock(`It was at (most recent call last):\n${stack}`, place),
    error?.traceback && stackBlock(error.traceback, stack ? null : place),
  ];
}

function showTable(id, subtitle, rows) {
  update($(`#${id} h2 small`), subtitle);
  update($(`#${id} tbody`), rows);
}

// Long lists are folded, so that they push nothing out of sight. Returns the items to show.
function folded(id, items) {
  const fold = $(`#${id} .fold`);
  const isOpen = fold.ariaExpanded === "true";
  fold.hidden = items.length <= FOLDED_ROWS;
  update(fold, isOpen ? "Show fewer" : `Show ${items.length - FOLDED_ROWS} more`);
  return isOpen ? items : items.slice(0, FOLDED_ROWS);
}

function showVerdict(status, remark, reasons) {
  const { word, tone } = HEALTH[status];
  $("#health").className = tone;
  update($("#verdict"), word);
  update($("#scope"), remark);
  update($("#reasons"), reasons);
}
