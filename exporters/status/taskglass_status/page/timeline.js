// Recent attempts on one axis of time, with a lane for each name.

const SHORTEST_AXIS = 30;
const THINNEST_BAR = 0.3; // Percent of the axis.

function lane({ name, attempts, complete_since: complete }, length) {
  const at = (unix) => Math.min(Math.max(100 - ((report.now - unix) / length) * 100, 0), 100);
  const bars = attempts.map(([start, seconds, result, id, attempt]) => {
    const width = Math.max(at(start + seconds) - at(start), THINNEST_BAR);
    const words = dotted(result.replace("_", " "), seconds != null && duration(seconds), `from ${timeOfDay(start)}`);
    const tone = resultTone(result);
    const height = tone === "bad" ? 18 : 10; // So that a failure shows by more than its color.
    const shape = { x: `${Math.min(at(start), 100 - width)}%`, width: `${width}%`, y: 10 - height / 2, height, class: tone };
    // The lists reach the same tasks by keyboard, without hundreds of stops.
    return svg("a", { "data-id": `${id}/${attempt}`, href: addressWith({ task: id }), tabindex: -1 }, svg("rect", shape, svg("title", {}, words)));
  });
  const earlier = complete && svg("rect", { width: `${at(complete)}%`, y: 8, height: 4, class: "earlier" }, svg("title", {}, "Earlier attempts are not drawn"));
  return h("div", { class: "lane", "data-id": name },
    h("span", { class: "clip small", title: name }, name),
    svg("svg", { role: "img", "aria-label": `The last attempts of ${name}` }, earlier, bars));
}

function showTimeline() {
  const length = Math.max(report.window.seconds, SHORTEST_AXIS);
  const lanes = report.timeline.filter(({ attempts }) => attempts.length);
  const marks = [length, length / 2].map((seconds) => h("span", {}, `${seconds < 120 ? span(seconds) : `${rough(seconds / 60)} min`} ago`));
  const axis = h("div", { class: "lane quiet small" }, h("span"), h("div", { class: "axis" }, marks, h("span", {}, "now")));
  $("#timeline").hidden = !lanes.length;
  update($("#timeline .lanes"), lanes.map((each) => lane(each, length)), axis);
}
