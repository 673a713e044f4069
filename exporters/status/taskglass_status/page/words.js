// Words and numbers.

let report = null; // The service's last answer. Its clock dates everything, so a browser's may be wrong.

const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
const rough = (value) => value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => Object.values(values).reduce((a, b) => a + b, 0);
const dotted = (...parts) => parts.flat().filter(Boolean).join(" · ");
// The Swedish locale writes year-month-day, which nobody misreads.
const clock = (unix) => new Date(unix * 1000).toLocaleString("sv", { timeZoneName: "short" });
const timeOfDay = (unix) => new Date(unix * 1000).toLocaleTimeString("sv");
const errorText = (error) => (error.message ? `${error.type}: ${error.message}` : error.type);

function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${rough(seconds * 1000)} ms`;
  if (seconds < 120) return `${rough(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${rough(seconds / 3600)} h` : `${rough(seconds / 86400)} days`;
}

const span = (seconds) => duration(seconds).replace(" ", "\u00a0");
const ago = (unix) => (report.now - unix < 1 ? "just now" : `${span(report.now - unix)} ago`);

function rate(count) {
  const perSecond = count / Math.max(report.window.seconds, 1);
  return perSecond >= 1 ? `${rough(perSecond)}/s` : `${rough(perSecond * 60)}/min`;
}

function when({ started_at: started, next_start: next }) {
  const wait = next - report.now;
  if (started) return dotted(`for ${span(report.now - started)}`, next && (wait > 0 ? `next run in ${span(wait)}` : `next run was due ${ago(next)}`));
  return next && (wait > 0 ? `next start in ${span(wait)}` : `due ${ago(next)}`);
}
