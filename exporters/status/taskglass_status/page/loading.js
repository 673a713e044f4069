// Asks the service for what the address names.

class WrongAddress extends Error {}
class OutOfReach extends Error {}

// Behind a load balancer, a replica can be reached only by the requests that happen to land on it.
// Once one has missed, the page keeps to that replica's summary, and so does not flicker.
const outOfReach = new Set();

async function fetchReport(path, process, signal) {
  let response;
  try {
    response = await fetch(endpoint(path, process), { signal });
  } catch {
    throw new Error("The service does not answer.");
  }
  if (response.status === 400)
    throw new WrongAddress((await response.text()).slice(0, MAX_REFUSAL));
  if (response.status === 503 && response.headers.get("Content-Type")?.startsWith("text/plain"))
    throw new Error((await response.text()).slice(0, MAX_REFUSAL));
  const data = await response.json().catch(() => null);
  if (data?.format) return data; // An unknown task is a 404 with a report.
  if (response.ok) throw new Error("The service's answer is not a status report.");
  if (response.status === 404 && process) throw new OutOfReach();
  if (response.status === 502 && process) throw new Error("That process does not answer.");
  throw new Error(`The service answers ${response.status} ${response.statusText}`.trim() + ".");
}

function statusPath() {
  const query = new URLSearchParams(filters());
  for (const key of OFFSETS) query.set(key, view().get(key) || 0);
  query.set("limit", ROWS);
  return `status.json?${query}`;
}

function loadStored(list, signal) {
  const query = list === "schedules" ? new URLSearchParams() : jobQuery();
  query.set("offset", view().get("offset") || 0);
  query.set("limit", ROWS);
  const kind = list === "schedules" ? "schedules" : "jobs";
  return loadAs(kind, `${kind}.json?${query}`, null, signal);
}

async function loadAs(kind, path, process, signal) {
  return { kind, report: await fetchReport(path, process?.id, signal) };
}

const loadJob = (id, signal) => loadAs("job", `jobs/${encodeURIComponent(id)}.json`, null, signal);

// From the process that the address names, or else from the one that answers.
function loadOwnReport(process, signal) {
  const task = view().get("task");
  if (task) return loadAs("task", `tasks/${encodeURIComponent(task)}.json`, process, signal);
  return loadAs("process", statusPath(), process, signal);
}

// Resolves to null if its reports cannot be had.
async function loadFrom(process, signal) {
  if (!process.reachable && process.presence === "live") outOfReach.add(process.id);
  if (!process.reachable || outOfReach.has(process.id)) return null;
  try {
    return await loadOwnReport(process, signal);
  } catch (error) {
    if (!(error instanceof OutOfReach)) throw error;
    outOfReach.add(process.id);
    return null;
  }
}

async function loadSummary(process, signal) {
  const loaded = await loadAs("service", `service.json?process=${process.id}`, null, signal);
  const heard = `${span(process.age)} old`;
  const notice =
    process.presence === "live"
      ? `That process cannot be reached from here, so this is its summary, ${heard}.`
      : `That process cannot be reached. This is its last summary, ${heard}.`;
  return { ...loaded, notice };
}

async function loadView(whole, signal) {
  const { process: wanted, task } = Object.fromEntries(view());
  const process = whole.processes.find((each) => each.id === wanted);
  if (whole.queue && isStoredId(task)) {
    // Only while a process has a stored job does it know better than the queue.
    const holder = process ?? (whole.processes.length === 1 && whole.processes[0]);
    const loaded = holder && (await loadFrom(holder, signal));
    const known = loaded?.report?.task;
    return known && isInAttempt(known) ? loaded : loadJob(task, signal);
  }
  if (process) return (await loadFrom(process, signal)) ?? loadSummary(process, signal);

  const notice = wanted ? "That process is no longer part of the service." : null;
  if (task || whole.processes.length === 1 || (!wanted && filters().length)) {
    return { ...(await loadOwnReport(null, signal)), notice };
  }
  return { kind: "service", report: whole, notice };
}

// Resolves to the kind of view, its report, the report of the whole service, and perhaps a notice.
async function load(signal) {
  const { job, jobs } = Object.fromEntries(view());
  const [whole, stored] = await Promise.all([
    fetchReport("service.json", null, signal),
    job ? loadJob(job, signal) : jobs && loadStored(jobs, signal),
  ]);
  const loaded = stored || (await loadView(whole, signal));
  return { ...loaded, whole, notice: loaded.notice ?? whole.trouble };
}
