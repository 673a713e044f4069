// The actions on one task. The token stays in its field: it is not stored, and leaves only in a
// header.

const ACTION_TIMEOUT_MS = 15000;
const RESULT_SHOWN_MS = 20000;
const MAX_REFUSAL = 300;

let isActing = false;
let resultTimer = null;

const token = () => $("#token").value.trim();

// Every button keeps its place, so that none moves under the pointer.
function actionsFor(task) {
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
  ];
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

function showControl() {
  const isActive = Boolean(report.task) && !report.task.outcome;
  $("#control").hidden = !isActive || !report.control;
  $("#no-control").hidden = !isActive || report.control;
  update($("#actions"), isActive && token() && actionsFor(report.task).map(actionButton));
}

function isConfirmed(action) {
  const which = `${report.name} (${report.id})`;
  if (action === "cancel-attempt") return confirm(`Cancel the running attempt of ${which}?`);
  if (action !== "cancel") return true;
  const sentences = [`Cancel ${which}?`];
  if (!report.task.singleton) sentences.push("It ends, and is not retried or run again.");
  if (report.cancel_effect) sentences.push(`${report.cancel_effect}.`);
  return confirm(sentences.join(" "));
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

// Resolves to whether the task changed, and the sentence to show.
async function send(action, id) {
  if (!/^[!-~]+$/.test(token())) return { changed: false, text: "That is not a control token." };
  try {
    const path = `tasks/${encodeURIComponent(id)}/${action}`;
    const response = await fetch(endpoint(path, report.process), {
      method: "POST",
      headers: { Authorization: `Bearer ${token()}` },
      referrerPolicy: "same-origin",
      signal: AbortSignal.timeout(ACTION_TIMEOUT_MS),
    });
    if (!response.ok) return { changed: false, text: await refusalIn(response) };
    const [task] = (await response.json()).tasks;
    return { changed: task.changed, text: `${task.result}.` };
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
async function act(action, refresh) {
  const id = report.id;
  if (isActing || !isConfirmed(action)) return;
  isActing = true;
  showControl();
  showResult(quiet("Sending…"));
  const { changed, text } = await send(action, id);
  if (view().get("task") === id) showResult(toned(changed ? "good" : "bad", text));
  await refresh();
  isActing = false;
  showControl();
}

$("#token").addEventListener("input", showControl);
