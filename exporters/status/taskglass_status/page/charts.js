// The two small charts of each name.

const CHART_BARS = 30;
const CHART_HEIGHT = 22;
const BAR_STEP = 5;
const LOWEST_BAR = 2;

// Each bar is a list of parts, stacked from the bottom. The newest bar is on the right.
function chart(label, bars) {
  const highest = Math.max(...bars.map((parts) => sum(parts.map((part) => part.amount))));
  const rects = [];
  for (const [index, parts] of bars.entries()) {
    const x = (CHART_BARS - bars.length + index) * BAR_STEP;
    let y = CHART_HEIGHT;
    for (const { amount, tone } of parts.filter((part) => part.amount > 0)) {
      const height = Math.max((amount / highest) * (CHART_HEIGHT - LOWEST_BAR), LOWEST_BAR);
      y -= height;
      rects.push(svg("rect", { x, y, width: BAR_STEP - 1, height, class: tone }));
    }
  }
  const attributes = {
    class: "chart",
    viewBox: `0 0 ${CHART_BARS * BAR_STEP} ${CHART_HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  };
  return svg("svg", attributes, rects);
}

// A narrow screen has no table head to say what a cell shows.
const narrowTitle = (text) => h("div", { class: "quiet small narrow" }, text);

function rateCell({ steps, attempts }) {
  const title = narrowTitle("Attempts, last 5 min");
  if (!sum(attempts)) return cell(title, caption("no attempt ended"));
  const bars = steps.map(([succeeded, failed, canceled]) => [
    { amount: failed, tone: "bad" },
    { amount: succeeded, tone: "plain" },
    { amount: canceled, tone: "idle" },
  ]);
  const failed = attempts.failed > 0 && [" · ", toned("bad", `${number(attempts.failed)} failed`)];
  const label = `Attempts in each ${report.window.step} s`;
  return cell(title, chart(label, bars), caption(rate(sum(attempts)), failed));
}

function durationCell({ durations, median_duration: median }) {
  if (!durations.length) return cell();
  const bars = durations.map(([seconds, failed]) => [
    { amount: Math.max(seconds, 1e-6), tone: failed ? "bad" : "plain" },
  ]);
  const longest = Math.max(...durations.map(([seconds]) => seconds));
  return cell(
    narrowTitle("Recent durations"),
    chart("Durations of the last attempts", bars),
    caption(`median\u00a0${span(median)} · max\u00a0${span(longest)}`),
  );
}
