// The actions on one task. The token stays in its field: it is not stored, and leaves only in a header.

const ACTION_TIMEOUT_MS = 10000;

const token = () => $("#token").value.trim();

function actionsFor({ state, mode, requested }) {
  if (requested === "cancel") return [];
  const running = state === "running" || state === "stopping";
  const longLived = ["worker", "periodic", "cron"].includes(mode);
  return [
    !requested && (state === "backoff" || state === "scheduled" || (running && longLived)) && ["run-now", "Run now"],
    requested ? ["resume", "Resume task"] : ["pause", "Pause task"],
    running && longLived && ["cancel-attempt", "Cancel attempt"],
    ["cancel", "Cancel task"],
  ].filter(Boolean);
}

function showControl() {
  const live = report.task && !report.task.outcome;
  $("#control").hidden = !live || !report.control;
  $("#no-control").hidden = !live || report.control;
  const actions = live && token() ? actionsFor(report.task) : [];
  // A button that no longer applies must go, even from under the focus.
  afresh(() => update($("#actions"), actions.map(([action, text]) =>
    h("button", { type: "button", "data-id": action, class: action.startsWith("cancel") && "danger" }, text))));
}

function confirmed(action, { name, id, cancel_effect: effect }) {
  if (action === "cancel") return confirm(`Cancel ${name} (${id})? It ends, and is not retried or run again.${effect ? ` ${effect}.` : ""}`);
  return action !== "cancel-attempt" || confirm(`Cancel the running attempt of ${name} (${id})?`);
}

// Whether the task changed, and the sentence to show.
async function send(action, id) {
  if (!/^[!-~]+$/.test(token())) return [false, "That is not a control token."];
  try {
    const response = await fetch(endpoint(`tasks/${encodeURIComponent(id)}/${action}`), {
      method: "POST", headers: { Authorization: `Bearer ${token()}` }, referrerPolicy: "same-origin",
      signal: AbortSignal.timeout(ACTION_TIMEOUT_MS),
    });
    if (response.ok) {
      const [{ changed, result }] = (await response.json()).tasks;
      return [changed, `${result}.`];
    }
    if (response.status === 401 && !response.headers.get("WWW-Authenticate")?.includes("taskglass")) {
      return [false, "A login in front of the service refused it. That login must let POST through."];
    }
    const isText = response.headers.get("Content-Type")?.startsWith("text/plain");
    return [false, isText ? (await response.text()).slice(0, 300) : `The service answers ${response.status}.`];
  } catch {
    return [false, "No answer came, so it may or may not have happened."];
  }
}

// Resolves to whether anything was sent.
async function act(action) {
  const { task } = report;
  if (!confirmed(action, report)) return false;
  update($("#result"), quiet("Sending…"));
  const [changed, text] = await send(action, task.id);
  if (view().get("task") === task.id) update($("#result"), h("span", { class: changed ? "good" : "bad" }, text));
  return true;
}

$("#token").addEventListener("input", showControl);
