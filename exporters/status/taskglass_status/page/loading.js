// Asks the service for what the address names.

class WrongAddress extends Error {}

async function fetchReport(path, process, signal) {
  let response;
  try {
    response = await fetch(endpoint(path, process), { signal });
  } catch {
    throw new Error("The service does not answer.");
  }
  if (response.status === 400)
    throw new WrongAddress((await response.text()).slice(0, MAX_REFUSAL));
  const data = await response.json().catch(() => null);
  if (data?.format) return data; // An unknown task is a 404 with a report.
  if (response.ok) throw new Error("The service's answer is not a status report.");
  if (response.status === 502 && process) throw new Error("That process does not answer.");
  throw new Error(`The service answers ${response.status} ${response.statusText}`.trim() + ".");
}

function statusPath() {
  const query = new URLSearchParams(filters());
  for (const key of OFFSETS) query.set(key, view().get(key) || 0);
  query.set("limit", ROWS);
  return `status.json?${query}`;
}

// Resolves to the kind of view, its report, the report of the whole service, and perhaps a notice.
async function load(signal) {
  const whole = await fetchReport("service.json", null, signal);
  const wanted = view().get("process");
  const task = view().get("task");
  const process = whole.processes.find((each) => each.id === wanted);
  const notice = wanted && !process ? "That process is no longer part of the service." : null;

  if (process && !process.reachable) {
    const summary = await fetchReport(`service.json?process=${process.id}`, null, signal);
    const heard = `${span(process.age)} old`;
    return {
      kind: "service",
      report: summary,
      whole,
      notice: `That process cannot be reached. This is its last summary, ${heard}.`,
    };
  }
  if (task) {
    const path = `tasks/${encodeURIComponent(task)}.json`;
    return { kind: "task", report: await fetchReport(path, process?.id, signal), whole, notice };
  }
  const isOfOneProcess = process || whole.processes.length === 1 || (!wanted && filters().length);
  if (isOfOneProcess) {
    return {
      kind: "process",
      report: await fetchReport(statusPath(), process?.id, signal),
      whole,
      notice,
    };
  }
  return { kind: "service", report: whole, whole, notice };
}
