// Recent attempts on one axis of time, with a lane for each name.

const SHORTEST_AXIS = 30;
const THINNEST_BAR = 0.3; // Percent of the axis.

// How far along an axis of so many seconds a time is, in percent.
function position(unix, axis) {
  const percent = 100 - ((report.now - unix) / axis) * 100;
  return Math.min(Math.max(percent, 0), 100);
}

function attemptBar([start, seconds, result, task, attempt], axis) {
  const left = position(start, axis);
  const width = Math.max(position(start + seconds, axis) - left, THINNEST_BAR);
  const tone = resultTone(result);
  const height = tone === "bad" ? 18 : 10; // So that a failure shows by more than its color.
  const shape = {
    x: `${Math.min(left, 100 - width)}%`,
    y: 10 - height / 2,
    width: `${width}%`,
    height,
    class: tone,
  };
  const took = seconds != null && duration(seconds);
  const words = dotted(result.replace("_", " "), took, `from ${timeOfDay(start)}`);
  // The lists reach the same tasks by keyboard, without hundreds of stops.
  const link = { "data-id": `${task}/${attempt}`, href: addressWith({ task }), tabindex: -1 };
  return svg("a", link, svg("rect", shape, svg("title", {}, words)));
}

function notDrawnBar(end, axis) {
  const shape = { width: `${position(end, axis)}%`, y: 8, height: 4, class: "earlier" };
  return svg("rect", shape, svg("title", {}, "Earlier attempts are not drawn"));
}

function lane({ name, attempts, complete_since: completeSince }, axis) {
  const drawing = svg(
    "svg",
    { role: "img", "aria-label": `The last attempts of ${name}` },
    completeSince && notDrawnBar(completeSince, axis),
    attempts.map((attempt) => attemptBar(attempt, axis)),
  );
  const title = h("span", { class: "clip small", title: name }, name);
  return h("div", { class: "lane", "data-id": name }, title, drawing);
}

function axisRow(axis) {
  const before = (seconds) => `${seconds < 120 ? span(seconds) : `${rough(seconds / 60)} min`} ago`;
  const marks = [before(axis), before(axis / 2), "now"].map((text) => h("span", {}, text));
  return h("div", { class: "lane quiet small" }, h("span"), h("div", { class: "axis" }, marks));
}

function showTimeline() {
  const axis = Math.max(report.window.seconds, SHORTEST_AXIS);
  const lanes = report.timeline
    .filter((each) => each.attempts.length)
    .map((each) => lane(each, axis));
  $("#timeline").hidden = !lanes.length;
  update($("#timeline .lanes"), lanes, axisRow(axis));
}
