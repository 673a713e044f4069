// The two small charts of each name.

// Each bar is a list of [amount, tone], stacked from the bottom. The newest is on the right.
function chart(label, bars) {
  const top = Math.max(...bars.map((bar) => sum(bar.map(([amount]) => amount))));
  const rects = bars.flatMap((bar, index) => {
    let y = 22;
    return bar.filter(([amount]) => amount > 0).map(([amount, tone]) => {
      const height = Math.max((amount / top) * 20, 2);
      y -= height;
      return svg("rect", { x: (30 - bars.length + index) * 5, y, width: 4, height, class: tone });
    });
  });
  return svg("svg", { class: "chart", viewBox: "0 0 150 22", preserveAspectRatio: "none", role: "img", "aria-label": label }, rects);
}

// A narrow screen has no table head to say what a chart shows.
const chartTitle = (text) => h("div", { class: "quiet small narrow" }, text);

function rateCell({ steps, attempts }) {
  const title = chartTitle("Attempts, last 5 min");
  if (!sum(attempts)) return [title, caption("no attempt ended")];
  const bars = steps.map(([good, bad, canceled]) => [[bad, "bad"], [good, "plain"], [canceled, "idle"]]);
  const failed = attempts.failed > 0 && [" · ", h("span", { class: "bad" }, `${number(attempts.failed)} failed`)];
  return [title, chart(`Attempts in each ${report.window.step} s`, bars), caption(rate(sum(attempts)), failed)];
}

function durationCell({ durations, median_duration: median }) {
  if (!durations.length) return null;
  const bars = durations.map(([seconds, failed]) => [[Math.max(seconds, 1e-6), failed ? "bad" : "plain"]]);
  const longest = Math.max(...durations.map(([seconds]) => seconds));
  const figures = caption(`median\u00a0${span(median)} · max\u00a0${span(longest)}`);
  return [chartTitle("Recent durations"), chart("Durations of the last attempts", bars), figures];
}
