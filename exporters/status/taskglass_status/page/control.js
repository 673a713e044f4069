// The actions on a task or on stored jobs. The token stays in its field: it is not stored, and
// leaves only in a header.

const ACTION_TIMEOUT_MS = 15000;
const MANY_JOBS_TIMEOUT_MS = 300000;
const RESULT_SHOWN_MS = 20000;
const MAX_REFUSAL = 300;

let isActing = false;
let resultTimer = null;

const token = () => $("#token").value.trim();

// Every button keeps its place, so that none moves under the pointer.
function actionsForTask() {
  const { task } = report;
  if (!task || task.outcome) return [];
  const isEnding = task.requested === "cancel";
  const isPaused = task.requested === "pause";
  const isWaiting = task.state === "backoff" || task.state === "scheduled";
  const hasNextRun = isInAttempt(task) && !isJob(task.mode);
  return [
    { action: "run-now", text: "Run now", applies: !task.requested && (isWaiting || hasNextRun) },
    { action: "pause", text: "Pause task", applies: !task.requested },
    { action: "resume", text: "Resume task", applies: isPaused },
    { action: "cancel-attempt", text: "Cancel attempt", applies: hasNextRun && !isEnding },
    { action: "cancel", text: "Cancel task", applies: !isEnding },
  ].map((each) => ({
    ...each,
    question: taskQuestion(each.action),
    path: `tasks/${encodeURIComponent(report.id)}/${each.action}`,
    process: report.process,
  }));
}

function taskQuestion(action) {
  const which = `${report.name} (${report.id})`;
  if (action === "cancel-attempt") return `Cancel the running attempt of ${which}?`;
  if (action !== "cancel") return null;
  const sentences = [`Cancel ${which}?`];
  if (!report.task.singleton) sentences.push("It ends, and is not retried or run again.");
  if (report.cancel_effect) sentences.push(`${report.cancel_effect}.`);
  return sentences.join(" ");
}

// None while the address is ahead of the screen, so that an action is about what the reader sees.
function actionsShown() {
  if (shown?.address !== location.hash) return [];
  const actionsOfKind = { task: actionsForTask, job: actionsForJob, jobs: actionsForJobs };
  return actionsOfKind[shown.kind]?.() ?? [];
}

function actionButton({ action, text, applies }) {
  const attributes = {
    type: "button",
    "data-action": action,
    class: action.startsWith("cancel") && "danger",
    disabled: isActing || !applies,
  };
  return h("button", attributes, text);
}

// There is one set of controls, which moves to the view that is shown.
function showControl() {
  const place = $(`[data-views="${shown.kind}"] .controls`);
  if (place && !place.contains($("#steering"))) place.append($("#steering"));
  const actions = actionsShown();
  $("#control").hidden = !actions.length || !report.control;
  $("#no-control").hidden = !actions.length || report.control;
  update($("#actions"), token() && actions.map(actionButton));
}

async function refusalIn(response) {
  const isOurLogin = response.headers.get("WWW-Authenticate")?.includes("taskglass");
  if (response.status === 401 && !isOurLogin) {
    return "A login in front of the service refused it. That login must let POST through.";
  }
  if (response.headers.get("Content-Type")?.startsWith("text/plain")) {
    return (await response.text()).slice(0, MAX_REFUSAL);
  }
  return `The service answers ${response.status}.`;
}

// Resolves to whether anything changed, and the sentence to show.
async function send({ path, process }) {
  if (!/^[!-~]+$/.test(token())) return { changed: false, text: "That is not a control token." };
  try {
    const response = await fetch(endpoint(path, process), {
      method: "POST",
      headers: { Authorization: `Bearer ${token()}` },
      referrerPolicy: "same-origin",
      signal: AbortSignal.timeout(shown.kind === "jobs" ? MANY_JOBS_TIMEOUT_MS : ACTION_TIMEOUT_MS),
    });
    if (!response.ok) return { changed: false, text: await refusalIn(response) };
    const answer = await response.json();
    const { changed, result } = answer.tasks?.[0] ?? answer;
    return { changed, text: `${result}.` };
  } catch {
    return { changed: false, text: "No answer came, so it may or may not have happened." };
  }
}

function showResult(content) {
  clearTimeout(resultTimer);
  update($("#result"), content);
  resultTimer = setTimeout(() => update($("#result")), RESULT_SHOWN_MS);
}

// The buttons stay off until `refresh` has shown what the task has become.
async function act(name, refresh) {
  const address = location.hash;
  const action = actionsShown().find((each) => each.action === name);
  if (isActing || !action || (action.question && !confirm(action.question))) return;
  isActing = true;
  showControl();
  showResult(quiet("Sending…"));
  const { changed, text } = await send(action);
  if (location.hash === address) showResult(toned(changed ? "good" : "bad", text));
  await refresh();
  isActing = false;
  showControl();
}

$("#token").addEventListener("input", showControl);
