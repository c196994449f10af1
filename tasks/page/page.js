// Users' text enters the page only as text nodes and properties, never as markup.
const $ = (id) => document.getElementById(id);
const CLASS_KEYS = "1234567890abcdfghijklmopqrtvwxyz";
const address = (path) => path + location.search;

// A reload is the same tab, with its draft and its undo list. A duplicated tab is another.
const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
const kept = (isReload && JSON.parse(sessionStorage.getItem("tab"))) || {
  tab: crypto.randomUUID(),
  holding: null,
  draft: null,
  undo: [],
};
let view = null; // the study, as last heard
let shown = null; // the row on the screen
let draft = null; // what has been given for it so far
let isCorrecting = false;
let isBusy = false;
let troubleFrom = null;
let latestRequest = 0;
let timer;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const request = body ? { ...post, body: JSON.stringify(body), keepalive: path === "leave" } : {};
  const response = await fetch(address(path), request).catch(() => {
    throw new Error(
      "The server does not answer. Every label shown as saved is safe. Start `labelwise open` " +
        "again, and open the address that it prints.",
    );
  });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

function trouble(from, text, remedies = {}) {
  if (troubleFrom === from && $("trouble-text").textContent === text) return;
  troubleFrom = from;
  $("trouble").hidden = !from;
  $("trouble-text").textContent = text;
  const buttons = Object.entries(remedies).map(([name, onclick]) =>
    element("button", { type: "button", onclick }, name),
  );
  $("remedies").replaceChildren(...buttons);
  if (from === "answer") buttons[0]?.focus();
}

const calm = () => trouble(null, "");
const spelled = (row) => Object.values(row.labels).join(", ") || row.outcome;
const leaveRow = () => busily(() => show(null));
const isOneKey = () => view.targets.every((target) => target.classes.length);

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest;
  try {
    const heard = await call("view", { tab: kept.tab, holding: kept.holding });
    if (request !== latestRequest) return;
    render(heard);
  } catch (error) {
    if (troubleFrom !== "answer") trouble("view", error.message);
    if (!shown) show(null);
  }
  clearTimeout(timer);
  timer = setTimeout(() => isBusy || refresh(), shown || view?.is_done ? 2000 : 300);
}

function render(heard) {
  const before = view;
  view = heard;
  const { activity, budget, spent } = view;
  // A row never changes under a person's hands, or their answer could land on another.
  const isLost = shown && !isCorrecting && view.row?.row !== shown.row;
  if (troubleFrom !== "answer") {
    const retry = { "Try again": () => call("retry", {}).finally(refresh) };
    const lost = `Row ${shown?.id} has been answered or taken elsewhere.`;
    if (isLost) trouble("lost", lost, { "Next row": leaveRow });
    else if (activity.error) trouble("run", activity.error, retry);
    else calm();
  }
  $("budget").value = budget ? spent / budget : 0;
  $("spent").textContent = `${spent.toLocaleString("en")} of ${budget?.toLocaleString("en")} used`;
  $("cost").textContent = view.cost;
  $("report").hidden = !view.has_report;
  if (String(before?.result) !== String(view.result) || !before) {
    const lines = view.result.length ? view.result : ["There is none until a round is complete."];
    $("result").replaceChildren(...lines.map((line) => element("p", {}, line)));
  }
  if (JSON.stringify(before?.earlier) !== JSON.stringify(view.earlier)) listEarlier();
  $("undo").disabled = !kept.undo.length;
  if (!shown) show(view.row);
  if (!shown) pause();
  else if (!isCorrecting) $("place").textContent = `Round ${view.round} · ${view.pending} to go`;
}

function pause() {
  const { activity, pending } = view;
  const [title, text] = pending
    ? ["The rest of this round is open elsewhere", "The next round starts when it is answered."]
    : activity.step || !(view.is_done || activity.error)
      ? [view.spent < view.budget ? "Choosing the next rows" : "Fitting the model", activity.step]
      : activity.error
        ? ["The study cannot go on", "Every label is safe."]
        : ["The study is done", "To label more, run it with a larger --budget."];
  $("pause-title").textContent = title;
  $("pause-text").textContent = text ?? "Another run is working on the study.";
  $("work").hidden = !activity.step && (view.is_done || Boolean(activity.error));
  if (activity.share === null) $("work").removeAttribute("value");
  else $("work").value = activity.share;
}

function show(row, correcting = false) {
  [shown, isCorrecting] = [row, correcting];
  $("task").hidden = !row;
  $("pause").hidden = Boolean(row);
  draft = row && { row: row.row, labels: { ...row.labels }, note: row.note };
  if (!row) return;
  if (kept.draft?.row === row.row) [draft, kept.draft] = [kept.draft, null];
  if (!correcting) kept.holding = row.row;
  $("title").textContent = `${correcting ? "Correcting row" : "Row"} ${row.id}`;
  $("place").textContent = correcting ? `On record: ${spelled(row)}` : "";
  $("back").hidden = !correcting;
  $("save").hidden = isOneKey() && !correcting;
  $("note").value = draft.note;
  $("fields").replaceChildren(...row.fields.map(field));
  $("fields").scrollTop = 0;
  $("targets").replaceChildren(...view.targets.map(control));
  focusAnswer();
}

function focusAnswer() {
  const first = view.targets[0].classes.length ? null : $("targets").querySelector("input");
  (first ?? $("title")).focus({ preventScroll: true });
}

function field({ name, text, is_picture, remark }, place) {
  const src = address(`rows/${shown.row}/pictures/${place}`);
  return element(
    "div",
    { className: is_picture || text.length > 28 || shown.fields.length === 1 ? "wide" : "" },
    element("dt", {}, name),
    element("dd", { dir: "auto" }, is_picture ? element("img", { src, alt: text }) : text || "–"),
    remark ? element("p", { className: "soft" }, remark) : "",
  );
}

function control({ name, kind, classes }) {
  if (!classes.length) {
    const input = element("input", { value: draft.labels[name] ?? "" });
    input.placeholder = kind === "curve" ? "The points, in order" : "A number";
    input.oninput = () => (draft.labels[name] = input.value);
    return element("label", { className: "target" }, element("span", {}, name), input);
  }
  const buttons = classes.map((each, place) => {
    const key = CLASS_KEYS[place] ? element("kbd", {}, CLASS_KEYS[place].toUpperCase()) : "";
    const button = element("button", { type: "button" }, key, each);
    button.ariaPressed = draft.labels[name] === each;
    button.onclick = once(() => {
      draft.labels[name] = each;
      buttons.forEach((other) => (other.ariaPressed = other === button));
      const open = view.targets.findIndex((target) => !draft.labels[target.name]);
      if (open < 0 && isOneKey()) save("labelled");
      else $("targets").children[open]?.querySelector("input")?.focus();
    });
    return button;
  });
  const grid = element("div", { className: "classes" }, ...buttons);
  grid.style.setProperty("--longest", `${0.85 * Math.max(12, ...classes.map((c) => c.length))}ch`);
  return element("fieldset", {}, element("legend", {}, name), grid);
}

function listEarlier() {
  const items = view.earlier.map((row) => {
    const open = once(() => busily(async () => show(await call(`rows/${row.row}`), true)));
    const about = element("span", { className: "soft" }, `${row.id} · ${row.note || row.gist}`);
    const label = element("strong", {}, spelled(row));
    return element("li", {}, element("button", { type: "button", onclick: open }, label, about));
  });
  $("earlier").replaceChildren(...items);
  $("none-yet").hidden = items.length > 0;
}

// The second click of a double click would land on the next row.
const once = (action) => (event) => event.detail > 1 || isBusy || action();

async function busily(action) {
  if (isBusy) return;
  isBusy = true;
  latestRequest++;
  try {
    calm();
    await action();
  } catch (error) {
    trouble("answer", error.message);
  }
  // A row that is already on the screen takes keys at once.
  const refreshed = refresh();
  if (!shown) await refreshed;
  isBusy = false;
}

// Gives the row as saved, or else explains and gives nothing.
async function send(row, state, again) {
  try {
    return await call("answer", { ...state, row: row.row, version: row.version, by: $("by").value });
  } catch (error) {
    $("saved").textContent = "";
    const leave = () => {
      kept.undo = kept.undo.filter((each) => each.row !== row.row);
      leaveRow();
    };
    const insist = async () => again(await call(`rows/${row.row}`));
    if (error.status === 409) {
      trouble("answer", error.message, { "Keep theirs": leave, "Replace it with mine": insist });
    } else {
      const remedies = { "Try again": () => again(row), "Leave this row": leave };
      const text = `Row ${row.id} is not saved. ${error.message}`;
      trouble("answer", text, error.status === 400 ? {} : remedies);
    }
  }
}

function save(outcome, row = shown) {
  if (!row) return;
  busily(async () => {
    const state = { outcome, labels: draft.labels, note: draft.note };
    const saved = await send(row, state, (now) => save(outcome, now));
    if (!saved) return;
    const was = { outcome: row.outcome, labels: row.labels, note: row.note };
    kept.undo.push({ row: saved.row, id: saved.id, version: saved.version, was });
    $("saved").textContent = `Row ${saved.id} is saved: ${spelled(saved)}.`;
    // The row stays until the next has come, so that the page does not flicker.
    shown = draft = null;
  });
}

function undo(row = kept.undo.at(-1)) {
  if (!row) return;
  busily(async () => {
    const { was } = kept.undo.at(-1);
    const restored = await send(row, was, undo);
    if (!restored) return;
    kept.undo.pop();
    const earlier = kept.undo.findLast((each) => each.row === row.row);
    if (earlier) earlier.version = restored.version;
    $("saved").textContent = `Undone: row ${row.id} is ${spelled(restored)} again.`;
    if (was.outcome === "open") [kept.holding, kept.draft, shown, draft] = [row.row, draft, null, null];
  });
}

const SHORTCUTS = {
  s: () => save("skipped"),
  u: () => undo(),
  n: () => $("note").focus(),
  e: () => $("earlier").querySelector("button")?.focus(),
};

document.onkeydown = (event) => {
  const isTyping = event.target.tagName === "INPUT";
  if (event.ctrlKey || event.metaKey || !view) return;
  if (event.repeat && (!isTyping || event.key === "Enter") && !/Tab|Arrow|Page/.test(event.key)) {
    return event.preventDefault();
  }
  if (event.key === "Escape") return isTyping || !isCorrecting ? focusAnswer() : $("back").click();
  if (event.key === "Enter" && event.target === $("title")) return save("labelled");
  if (event.key === "Enter" && event.target === $("note") && $("save").hidden) {
    event.preventDefault();
    return focusAnswer();
  }
  const item = event.target.closest("li");
  const next = { ArrowDown: item?.nextSibling, ArrowUp: item?.previousSibling }[event.key];
  if (next) {
    event.preventDefault();
    return next.firstChild.focus();
  }
  if (isTyping && !event.altKey) return;
  // With Alt, a Mac reports another character, so the key's place is used.
  const key = (event.altKey ? event.code.replace(/^(Key|Digit)/, "") : event.key).toLowerCase();
  const sets = view.targets.filter((target) => target.classes.length);
  const turn = shown ? Math.max(0, sets.findIndex((target) => !draft.labels[target.name])) : -1;
  const choices = $("targets").querySelectorAll(".classes")[turn]?.children;
  const choice = key.length === 1 && choices?.[CLASS_KEYS.indexOf(key)];
  if (!choice && !Object.hasOwn(SHORTCUTS, key)) return;
  event.preventDefault();
  if (choice) choice.click();
  else SHORTCUTS[key]();
};

$("task").onsubmit = (event) => {
  event.preventDefault();
  save("labelled");
};
$("save").onclick = (event) => event.detail < 2;
$("skip").onclick = once(SHORTCUTS.s);
$("undo").onclick = once(SHORTCUTS.u);
$("back").onclick = once(leaveRow);
$("note").oninput = () => draft && (draft.note = $("note").value);
$("by").value = localStorage.getItem("by") ?? "";
$("by").oninput = () => localStorage.setItem("by", $("by").value);
$("report").href = address("report");
document.onvisibilitychange = () => isBusy || refresh();
window.onpagehide = () => {
  sessionStorage.setItem("tab", JSON.stringify({ ...kept, draft: isCorrecting ? null : draft }));
  call("leave", { tab: kept.tab });
};
refresh();
