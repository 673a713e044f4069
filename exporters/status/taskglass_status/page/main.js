// Follows the address, keeps the view fresh, and says when it is old.

const REFRESH_MS = 2000;
const TIMEOUT_MS = 5000;
const TYPING_MS = 250;
const ABOUT_THE_SERVICE = "the worst of all processes; the figures add up the live ones";

const form = $("#filter");
const jobForm = $("#job-filter");
const isOfAProcess = (kind) => kind === "process" || kind === "task";
let shown = null; // What `load` gave, with its address and when it came.
let isFrozen = false;
let timer = null;
let request = null;
let typingIn = null; // All that is typed into one field is one step for Back.
let overviewPlace = null; // Where the reader was when a task was opened.
let turnedSection = null; // One whose next page was asked for.

// Asking the service

function stopRefreshing() {
  clearTimeout(timer);
  request?.abort();
  request = null;
}

async function refresh() {
  stopRefreshing();
  const mine = new AbortController();
  request = mine;
  timer = setTimeout(() => mine.abort(), TIMEOUT_MS);
  try {
    const loaded = await load(mine.signal);
    if (mine !== request) return;
    take(loaded);
  } catch (error) {
    if (mine !== request) return;
    if (error instanceof WrongAddress) showWrongAddress(error.message);
    else showStale(error.message);
  }
  stopRefreshing();
  if (!isFrozen) timer = setTimeout(refresh, REFRESH_MS);
}

// Showing its answer

function take(loaded) {
  report = loaded.report;
  service = loaded.whole;
  // Workers may share the page's port, so the next request could reach another.
  if (isOfAProcess(loaded.kind) && service.processes.length > 1 && !view().get("process")) {
    history.replaceState(null, "", addressWith({ process: report.process }));
  }
  const before = shown;
  shown = { ...loaded, address: location.hash, receivedAt: Date.now() };
  if (before?.address === shown.address && before.kind === shown.kind) {
    holdingStill(show);
    return;
  }
  if (shown.kind === "task" && before?.kind !== "task") {
    overviewPlace = { top: scrollY, focused: document.activeElement };
  }
  update($("#result"));
  afresh(show);
  moveReader(before);
}

function moveReader(before) {
  const isSameReport =
    before?.kind === shown.kind &&
    before.report.id === report.id &&
    (!isOfAProcess(shown.kind) || before.report.process === report.process);
  if (turnedSection) {
    turnedSection.scrollIntoView();
  } else if (before?.kind === "task" && shown.kind !== "task") {
    overviewPlace.focused.focus({ preventScroll: true });
    scrollTo(0, overviewPlace.top);
  } else if (!isSameReport) {
    if (shown.kind === "task") $("#back").focus();
    scrollTo(0, 0);
  }
  turnedSection = null;
}

function show() {
  const several = service.processes.length > 1;
  const isWhole = report === service;
  const isOfTheQueue = !isOfAProcess(shown.kind) && shown.kind !== "service";
  const process =
    isWhole || isOfTheQueue ? null : processWith(view().get("process") ?? report.process);
  const remark = several && process && `process ${process.label}`;
  for (const part of document.querySelectorAll("[data-views]")) {
    part.classList.toggle("elsewhere", !part.dataset.views.split(" ").includes(shown.kind));
  }
  const showKind = {
    service: showService,
    process: showProcess,
    task: showTask,
    jobs: showJobs,
    job: showJob,
    schedules: showSchedules,
  };
  showKind[shown.kind](isWhole ? ABOUT_THE_SERVICE : remark);
  showBacklog(isWhole || (shown.kind === "process" && !several));
  showControl();
  showHeader(process, isOfTheQueue || (several && !isWhole));
  update($("#notice"), shown.notice);
  $("#back").href = addressWith({ task: null });
  $("main").hidden = false;
  $("#stale").hidden = true;
  document.body.classList.remove("stale");
}

function showHeader(process, isPart) {
  const role = process?.leader ? "leader" : "not the leader";
  const origin =
    process &&
    dotted(
      process.host,
      `pid ${process.pid}`,
      process.started_at && `started ${ago(process.started_at)}`,
      process.leader != null && role,
    );
  const { word, tone } = HEALTH[service.health.status];
  const processes = plural(service.processes.length, "process", "processes");
  update($("#supervisor"), service.supervisor);
  update($("#origin"), origin);
  update($("#to-service"), "← Service ", chip(word, tone), quiet(processes));
  $("#to-service").hidden = !isPart;
  showClock();
}

function showClock() {
  const time = timeOfDay(report.now);
  const state = isFrozen ? "Frozen" : HEALTH[service.health.status].word;
  update($("#clock"), isFrozen ? toned("warn", `Frozen at ${time}`) : `Live · ${time}`);
  document.title = dotted(state, report.name, service.supervisor, "Taskglass");
}

function showStale(cause) {
  const age = shown && `What you see is ${span((Date.now() - shown.receivedAt) / 1000)} old.`;
  update($("#stale"), [cause, age, !isFrozen && "Trying again."].filter(Boolean).join(" "));
  update($("#clock"), "Not connected");
  document.title = `No answer · ${service?.supervisor ?? "Taskglass"}`;
  $("#stale").hidden = false;
  document.body.classList.add("stale");
  if (shown) {
    const was = HEALTH[(report.health ?? service.health).status].word.toLowerCase();
    update($("#verdict"), `Unknown (was ${was})`);
  }
}

function showWrongAddress(cause) {
  const aboutState =
    cause.startsWith("state") &&
    !view().get("jobs") &&
    "Tasks that have failed are among the failures. ";
  update(
    $("#notice"),
    `The address is wrong: ${cause} `,
    aboutState,
    h("a", { href: "#" }, "Show all"),
  );
  update($("#clock"));
  $("main").hidden = true;
  $("#stale").hidden = true;
}

// Following the address

function showFilters(typed) {
  const wanted = view();
  const values = {
    name: wanted.get("name") ?? wanted.get("search"),
    slot: wanted.get("slot"),
    state: wanted.get("state"),
  };
  for (const [key, value] of Object.entries(values)) {
    if (form.elements[key] !== typed) form.elements[key].value = value ?? "";
  }
  const remover = (key, text) =>
    setter(key, "", { class: "tag", title: "Remove this filter" }, text, " ×");
  const removerOf = ([key, value]) => {
    if (key === "held_by") return remover(key, `held by ${value.replace(":", " ")}`);
    if (key === "error") return remover(key, value);
    return key.startsWith("label.") && remover(key, labelText(key.slice("label.".length), value));
  };
  afresh(() => {
    update($("#chosen"), filters().map(removerOf));
    update($("#job-filters"), wanted.get("jobs") && jobFilters().map(removerOf));
  });
  jobForm.elements.name.value = wanted.get("name") ?? "";
  $("#clear").hidden = !filters().length;
}

function followAddress(typed = null) {
  showFilters(typed);
  typingIn = typed;
  stopRefreshing();
  if (typed) timer = setTimeout(refresh, TYPING_MS);
  else refresh();
}

function go(changes, typed = null) {
  const address = addressWith(changes);
  if (address === addressWith({})) return;
  const url = location.pathname + location.search + (address === "#" ? "" : address);
  if (typed && typed === typingIn) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  followAddress(typed);
}

// What the reader does

function onFilterInput({ target }) {
  // A name that was clicked is exact, and one that is typed is searched for.
  if (target.name === "name") go({ name: null, search: target.value.trim() }, target);
  if (target.name === "slot") go({ slot: target.value.trim() }, target);
  if (target.name === "state") go({ state: target.value });
}

function onLabelTyped({ target }) {
  const [, key, value] = target.value.trim().match(/^(.+?)\s*=\s*(.+)$/) ?? [];
  if (key) {
    target.value = "";
    go({ [`label.${key}`]: value });
  }
  target.setCustomValidity(target.value.trim() ? "Write a label as key=value." : "");
  target.reportValidity();
}

function onJobFilterChange({ target }) {
  if (target.name === "name") go({ name: target.value.trim() });
  if (target.name === "label") onLabelTyped({ target });
  if (target.name === "job") {
    go({ job: target.value.trim() });
    target.value = "";
  }
}

function onSetterClick(button) {
  const { key, value, process } = button.dataset;
  const changes = { [key]: value, task: null, job: null };
  if (shown.kind === "job") Object.assign(changes, toListOfJob());
  if (key === "name") changes.search = null;
  if (process) changes.process = process;
  if (button.matches(".turn")) turnedSection = button.closest("section");
  if (key === "held_by" && value) turnedSection = $("#tasks");
  go(changes);
}

function onMainClick({ target, detail: clicks }) {
  const setterButton = target.closest("[data-key]");
  if (setterButton) {
    onSetterClick(setterButton);
  } else if (target.matches(".fold")) {
    target.ariaExpanded = target.ariaExpanded !== "true";
    if ($("#stale").hidden) show();
  } else if (target.dataset.action && clicks <= 1) {
    act(target.dataset.action, refresh);
  }
}

function onFreezeClick({ target }) {
  isFrozen = !isFrozen;
  target.textContent = isFrozen ? "Go live" : "Freeze view";
  // What is on the screen stays, unless an answer for this address is yet to come, or is stale.
  if (isFrozen && shown?.address === location.hash && $("#stale").hidden) {
    stopRefreshing();
    showClock();
  } else {
    refresh();
  }
}

form.elements.state.append(...Object.keys(STATE_TONES).map((state) => h("option", {}, state)));
form.addEventListener("input", onFilterInput);
form.addEventListener("focusout", () => (typingIn = null));
form.addEventListener("submit", (event) => event.preventDefault());
jobForm.addEventListener("change", onJobFilterChange);
jobForm.addEventListener("submit", (event) => event.preventDefault());
$("#label").addEventListener("change", onLabelTyped);
$("#clear").addEventListener("click", () =>
  go(Object.fromEntries(filters().map(([key]) => [key, null]))),
);
$("main").addEventListener("click", onMainClick);
$("#freeze").addEventListener("click", onFreezeClick);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !isFrozen) refresh(); // A browser slows the timers of a hidden tab.
});
window.addEventListener("hashchange", () => followAddress());
followAddress();
