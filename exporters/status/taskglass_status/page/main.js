// Follows the address, asks the service, and says when its answer is old.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 5000;
const TYPING_MS = 250;

const form = $("#filter");
let receivedAt = null;
let paused = false;
let timer = null;
let request = null;
let shownAddress = null;
let typingIn = null; // All that is typed into one field is one step for Back.
let overviewPlace = null; // Where the reader was when a task was opened.

// Asking the service

async function load(signal) {
  const id = view().get("task");
  const query = new URLSearchParams([...filters(), ...OFFSETS.map((key) => [key, view().get(key) || 0]), ["limit", ROWS]]);
  const path = id ? `tasks/${encodeURIComponent(id)}.json` : `status.json?${query}`;
  const response = await fetch(endpoint(path), { signal }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.status === 400) throw new Error(`The address is wrong: ${(await response.text()).slice(0, 300)}`);
  const data = await response.json().catch(() => null);
  if (data?.format) return data; // An unknown task is a 404 with a report.
  throw new Error(response.ok ? "The service's answer is not a status report." : `The service answers ${response.status} ${response.statusText}`.trim() + ".");
}

function stopRefreshing() {
  clearTimeout(timer);
  request?.abort();
  request = null;
}

async function refresh() {
  stopRefreshing();
  const mine = (request = new AbortController());
  timer = setTimeout(() => mine.abort(), TIMEOUT_MS);
  try {
    const loaded = await load(mine.signal);
    if (mine !== request) return;
    report = loaded;
    receivedAt = Date.now();
    if (shownAddress === location.hash) show();
    else afresh(show);
  } catch (error) {
    if (mine !== request) return;
    showStale(error.message);
  }
  stopRefreshing();
  if (!paused) timer = setTimeout(refresh, REFRESH_MS);
}

// Showing its answer

function show() {
  const role = report.leader == null ? "" : report.leader ? "leader" : "not the leader";
  update($("#supervisor"), report.supervisor);
  update($("#origin"), dotted(report.host, `pid ${report.pid}`, `started ${ago(report.started_at)}`, role));
  if (shownAddress !== location.hash) update($("#result"));
  shownAddress = location.hash;
  showSide("id" in report);
  $("main").hidden = false;
  $("#stale").hidden = true;
  document.body.classList.remove("stale");
  showClock();
}

function showSide(isTask) {
  const opens = isTask && $("#task").hidden;
  const closes = !isTask && !$("#task").hidden;
  if (opens) overviewPlace = { top: scrollY, focused: document.activeElement };
  if (isTask) showTask();
  else showOverview();
  $("#task").hidden = !isTask;
  $("#overview").hidden = isTask;
  if (opens) {
    $("#back").focus();
    scrollTo(0, 0);
  } else if (closes) {
    overviewPlace.focused.focus({ preventScroll: true });
    scrollTo(0, overviewPlace.top);
  }
}

function showClock() {
  const time = timeOfDay(report.now);
  update($("#clock"), paused ? h("span", { class: "warn" }, `Paused at ${time}`) : `Live · ${time}`);
  document.title = dotted(paused ? "Paused" : HEALTH[report.health.status][0], report.name, report.supervisor, "Taskglass");
}

function showStale(cause) {
  const age = receivedAt && `What you see is ${span((Date.now() - receivedAt) / 1000)} old.`;
  update($("#stale"), [cause, age, !paused && "Trying again."].filter(Boolean).join(" "));
  update($("#clock"), "Not connected");
  document.title = `No answer · ${report?.supervisor ?? "Taskglass"}`;
  $("#stale").hidden = false;
  document.body.classList.add("stale");
  if (report) update($("#verdict"), `Unknown (was ${HEALTH[report.health.status][0].toLowerCase()})`);
}

// Following the address

function followAddress(typed = null) {
  const wanted = view();
  const values = { name: wanted.get("name") ?? wanted.get("search"), slot: wanted.get("slot"), state: wanted.get("state") };
  for (const [key, value] of Object.entries(values)) if (form.elements[key] !== typed) form.elements[key].value = value ?? "";
  const labels = filters().filter(([key]) => key.startsWith("label."));
  afresh(() => update($("#chosen"), labels.map(([key, value]) =>
    setter(key, "", { class: "tag", title: "Remove this filter" }, labelText(key.slice("label.".length), value), " ×"))));
  $("#clear").hidden = !filters().length;
  $("#back").href = addressWith({ task: null });
  typingIn = typed;
  stopRefreshing();
  if (typed) timer = setTimeout(refresh, TYPING_MS);
  else refresh();
}

function go(changes, typed = null) {
  const address = addressWith(changes);
  if (address === addressWith({})) return;
  const step = typed && typed === typingIn ? "replaceState" : "pushState";
  history[step](null, "", location.pathname + location.search + (address === "#" ? "" : address));
  followAddress(typed);
}

function takeTypedLabel() {
  const input = $("#label");
  const [, key, value] = input.value.trim().match(/^(.+?)\s*=\s*(.+)$/) ?? [];
  if (key) {
    input.value = "";
    go({ [`label.${key}`]: value });
  }
  input.setCustomValidity(input.value.trim() ? "Write a label as key=value." : "");
  input.reportValidity();
}

form.elements.state.append(...Object.keys(STATE_TONES).map((state) => h("option", {}, state)));
form.addEventListener("input", ({ target }) => {
  // A name that was clicked is exact, and one that is typed is searched for.
  if (target.name === "name") go({ name: null, search: target.value.trim() }, target);
  if (target.name === "slot") go({ slot: target.value.trim() }, target);
  if (target.name === "state") go({ state: target.value });
});
form.addEventListener("focusout", () => (typingIn = null));
form.addEventListener("submit", (event) => event.preventDefault());
$("#label").addEventListener("change", takeTypedLabel);
$("#clear").addEventListener("click", () => go(Object.fromEntries(filters().map(([key]) => [key, null]))));
$("main").addEventListener("click", ({ target }) => {
  const { key, value } = target.closest("[data-key]")?.dataset ?? {};
  if (key) go({ [key]: value, task: null, ...(key === "name" && { search: null }) });
});
$("#actions").addEventListener("click", async ({ target }) => idOf(target) && (await act(idOf(target))) && refresh());
$("#pause").addEventListener("click", ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  // What is on the screen stays, unless an answer for this address is yet to come, or is stale.
  if (!paused || shownAddress !== location.hash) return refresh();
  stopRefreshing();
  if ($("#stale").hidden) showClock();
  else refresh();
});
// A browser slows the timers of a hidden tab.
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());
window.addEventListener("hashchange", () => followAddress());
followAddress();
