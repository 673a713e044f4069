// What the overview and the view of a task both show.

const STATE_TONES = {
  abandoned: "bad", stopping: "warn", backoff: "warn", running: "busy", ready: "idle",
  queued: "idle", paused: "idle", scheduled: "idle", standby: "idle",
};
const RESULT_TONES = { succeeded: "good", completed: "good", canceled: "idle", running: "busy" };
const resultTone = (result) => RESULT_TONES[result] ?? "bad";

const chip = (text, tone) => h("span", { class: `chip ${tone}` }, text.replace("_", " "));
const quiet = (...parts) => h("span", { class: "quiet" }, parts);
const caption = (...parts) => h("div", { class: "quiet small" }, parts);
const separated = (nodes) => nodes.flatMap((node, index) => (index ? [", ", node] : [node]));

// Pressing it sets one key of the address, or with no value takes it out.
const setter = (key, value, attributes, ...children) =>
  h("button", { type: "button", "data-id": `${key}=${value}`, "data-key": key, "data-value": value, ...attributes }, children);
const link = (key, value) => setter(key, value, { class: "link" }, value);
// Not draggable, so that an id can be selected.
const taskLink = (id, ...children) => h("a", { "data-id": id, draggable: "false", href: addressWith({ task: id }) }, children);
const labelText = (key, value) => [h("bdi", {}, key), "=", h("bdi", {}, value)];
const tags = (labels = {}) => Object.entries(labels).map(([key, value]) =>
  setter(`label.${key}`, value, { class: "tag", title: `Show only ${key}=${value}` }, labelText(key, value)));

const stateChips = (task) => [
  task.outcome && chip(task.outcome, resultTone(task.outcome)),
  task.state in STATE_TONES && chip(task.state, STATE_TONES[task.state]),
  task.slow && chip("slow", "warn"),
];

function why(task) {
  const moment = task.started_at || task.next_start;
  return h("span", { title: moment && clock(moment) }, dotted(task.why, when(task)));
}

function progressLine({ progress, started_at: running }) {
  if (!progress || !running) return null;
  const { done, total, fields } = progress;
  const amount = total == null ? `${number(done)} done` : `${number(done)} of ${number(total)}`;
  const words = dotted(amount, Object.entries(fields).map(([key, value]) => `${key}: ${value}`));
  return caption(total > 0 && h("progress", { value: done, max: total }), words);
}

const errorLine = (error) => error && h("div", { class: "bad small clip", title: errorText(error) }, errorText(error));
const details = (task) => [progressLine(task), task.streak > 0 && errorLine(task.last_error)];

function taskRow(task) {
  return h("tr", { "data-id": task.id },
    h("td", {}, link("name", task.name), h("div", {}, tags(task.labels))),
    h("td", {}, stateChips(task)),
    h("td", {}, why(task), details(task)),
    h("td", {}, task.slot && link("slot", task.slot)),
    h("td", {}, taskLink(task.id, h("code", {}, task.id))));
}

// A stack or traceback, with the application's innermost frame and its source line marked.
function stackBlock(text, place) {
  const lines = text.split(/^/m);
  const start = place ? lines.findLastIndex((line) => line.trimEnd().endsWith(place)) : -1;
  if (start < 0) return h("pre", {}, text);
  const indent = (line = "") => line.search(/[^ |]/);
  const end = start + (indent(lines[start + 1]) > indent(lines[start]) ? 2 : 1);
  const part = (from, to) => lines.slice(from, to).join("");
  return h("pre", {}, part(0, start), h("mark", {}, part(start, end)), part(end));
}

// What an event or an attempt recorded of where it was and what it raised.
const evidence = ({ stack, error }, place) => [
  stack && stackBlock(`It was at (most recent call last):\n${stack}`, place),
  error?.traceback && stackBlock(error.traceback, stack ? null : place),
];

function showTable(id, subtitle, rows) {
  update($(`#${id} h2 small`), subtitle);
  update($(`#${id} tbody`), rows);
}
