// Words and numbers.

// The answer that is shown. Its clock dates everything, so a browser's may be wrong.
let report = null;

const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
const plural = (count, noun, nouns = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : nouns}`;
const sum = (values) => Object.values(values).reduce((a, b) => a + b, 0);
const dotted = (...parts) => parts.flat().filter(Boolean).join(" · ");
const errorText = (error) => (error.message ? `${error.type}: ${error.message}` : error.type);

// Every count that may be too low goes through here.
const counted = (value, complete) => (complete ? number(value) : `at least ${number(value)}`);

// The Swedish locale writes year-month-day, which nobody misreads.
const clock = (unix) => new Date(unix * 1000).toLocaleString("sv", { timeZoneName: "short" });
const timeOfDay = (unix) => new Date(unix * 1000).toLocaleTimeString("sv");

function rough(value) {
  const digits = value < 100 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", digits);
}

function duration(seconds) {
  const HOUR = 3600;
  const DAY = 24 * HOUR;
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${rough(seconds * 1000)} ms`;
  if (seconds < 120) return `${rough(seconds)} s`;
  if (seconds < 2 * HOUR) return `${Math.round(seconds / 60)} min`;
  if (seconds < 2 * DAY) return `${rough(seconds / HOUR)} h`;
  return `${rough(seconds / DAY)} days`;
}

// A duration that stays on one line.
const span = (seconds) => duration(seconds).replace(" ", "\u00a0");
const since = (unix) => span(report.now - unix);
const until = (unix) => span(unix - report.now);
const ago = (unix) => (report.now - unix < 1 ? "just now" : `${since(unix)} ago`);

function rate(count) {
  const perSecond = count / Math.max(report.window.seconds, 1);
  return perSecond >= 1 ? `${rough(perSecond)}/s` : `${rough(perSecond * 60)}/min`;
}

// For how long a task has run or waited, and when that changes.
function when(task) {
  const next = task.next_start;
  if (task.started_at) {
    const ran = `for ${since(task.started_at)}`;
    if (!next) return ran;
    return dotted(
      ran,
      next > report.now ? `next run in ${until(next)}` : `next run was due ${ago(next)}`,
    );
  }
  if (task.held_until) {
    const change = { rate: "the rate frees", pause: "the pause ends", breaker: "next probe" }[
      task.held_by.split(":")[0]
    ];
    return dotted(`for ${since(next)}`, `${change} in ${until(task.held_until)}`);
  }
  if (!next) return null;
  return next > report.now ? `next start in ${until(next)}` : `due ${ago(next)}`;
}
