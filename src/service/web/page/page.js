// Polls the daemon, renders its state, and sends the operator's requests.
// Strings enter the DOM only through `textContent`, so they are never parsed as HTML.

import { drawArm, drawCameraFrame, drawForcePlot, drawImage } from "./draw.js";

/**
 * @typedef {{id: number, time: string, class: string, outcome: string, cause: string, width_mm: number,
 *   has_thumbnail: boolean}} Attempt
 * @typedef {{state: string, step: string | null, fault: string | null, notice: string | null, records: string,
 *   devices: Record<string, string>, left: {id: number, reason: string}[]}} Status
 * @typedef {{moment: {clock_ms: number}, status: Status, device_ok: Record<string, boolean>, joints: number[] | null,
 *   skeleton_mm: number[][], force_n: number[], picture: [number, import("./draw.js").Overlay] | null,
 *   recent: Attempt[], today: {picked: number, attempts: number, picked_per_hour: number | null}}} DashboardView
 */

const POLL_PERIOD_MS = 150;
/** The link counts as lost if the controller's clock has not advanced for this long. */
const LINK_TIMEOUT_MS = 1000;
const REQUEST_TIMEOUT_MS = 2000;
const IMAGE_TIMEOUT_MS = 5000;
/** The age of an older frame is displayed. */
const MAX_FRAME_AGE_MS = 2000;
const THUMBNAIL_SIZE_PX = 128;
const HTTP_CONFLICT = 409;
const LINK_LOST_WARNING = "LINK LOST. This page cannot stop the robot: use the emergency stop.";
/** These are disabled while the link is lost, and never retried. */
const NON_HALT_REQUESTS = ["start", "home", "reset"];
/** These are always enabled, and retried until the daemon responds. */
const HALT_REQUESTS = ["pause", "stop"];

/** @type {DashboardView | undefined} */
let currentView;
let lastResponseAtMs = performance.now();
/** Identifies the rendered attempts, so that their thumbnails are fetched only after a change. */
let renderedAttemptsKey = "";
/** @type {Set<string>} */
const pendingRequests = new Set();

/** @param {string} id */
function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {Element} canvas */
function getContext(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (/** @type {HTMLCanvasElement} */ (canvas).getContext("2d"));
}

/** @param {number} durationMs */
function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}

/**
 * Skips unchanged text, which a screen reader would announce again.
 * @param {string} id @param {string | number} value
 */
function setText(id, value) {
  const element = getElement(id);
  const text = String(value);
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} text @param {boolean} isWarning */
function createListItem(text, isWarning) {
  const item = document.createElement("li");
  item.textContent = text;
  item.className = isWarning ? "warning" : "";
  return item;
}

/**
 * Sends a POST if `body` is given, and otherwise a GET. The token is the URL's fragment.
 * @param {string} path @param {number} timeoutMs @param {object} [body]
 */
function fetchApi(path, timeoutMs, body) {
  return fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: { authorization: `Bearer ${location.hash.slice(1)}`, "content-type": "application/json" },
    signal: AbortSignal.timeout(timeoutMs),
  });
}

/** @param {string} path */
async function fetchBitmap(path) {
  const response = await fetchApi(path, IMAGE_TIMEOUT_MS);
  return createImageBitmap(await response.blob());
}

/** @param {string | null} warning Null while the link is up. */
function renderLinkState(warning) {
  const isDisconnected = warning !== null;
  setText("lost", warning ?? "");
  document.body.className = isDisconnected ? "disconnected" : (currentView?.status.state ?? "");
  for (const request of NON_HALT_REQUESTS) getElement(request).toggleAttribute("disabled", isDisconnected);
}

/** @param {Attempt} attempt */
function formatAttempt(attempt) {
  const outcome = attempt.outcome === "open" ? "in progress" : [attempt.outcome, attempt.cause].filter(Boolean).join(": ");
  return `${new Date(attempt.time).toLocaleTimeString()}\n${attempt.class} ${attempt.width_mm} mm\n${outcome}`;
}

/** @param {Attempt[]} attempts */
function renderRecentAttempts(attempts) {
  const key = JSON.stringify(attempts.map((attempt) => [attempt.id, attempt.outcome, attempt.has_thumbnail]));
  if (key === renderedAttemptsKey) return;
  renderedAttemptsKey = key;
  // Thumbnails load sequentially, so that a stop never waits for one of the browser's connections.
  let thumbnailQueue = Promise.resolve();
  const items = attempts.map((attempt) => {
    const canvas = document.createElement("canvas");
    canvas.width = THUMBNAIL_SIZE_PX;
    canvas.height = THUMBNAIL_SIZE_PX;
    if (attempt.has_thumbnail) {
      const loadThumbnail = async () => drawImage(getContext(canvas), await fetchBitmap(`thumbnail/${attempt.id}`));
      thumbnailQueue = thumbnailQueue.then(loadThumbnail).catch(() => {});
    }
    const item = createListItem(formatAttempt(attempt), Boolean(attempt.cause));
    item.prepend(canvas);
    return item;
  });
  getElement("recent").replaceChildren(...items);
}

/** @param {DashboardView} view */
function renderDevices({ status, device_ok }) {
  const items = Object.entries({ ...status.devices, records: status.records }).map(([key, health]) => {
    const prefix = `${key.replace("_", " ")}: `;
    return createListItem(prefix + health.replace(prefix, ""), !device_ok[key]);
  });
  getElement("devices").replaceChildren(...items);
}

/** @param {number[] | null} jointsDeg */
function formatJoints(jointsDeg) {
  if (!jointsDeg) return "Unknown while the arm's port is closed.";
  return jointsDeg.map((angleDeg, index) => `J${index + 1}\u00a0${Math.round(angleDeg)}°`).join(" ");
}

/** @param {DashboardView} view */
function renderView(view) {
  const { status, today } = view;
  setText("state", status.state);
  setText("step", status.step ?? "");
  setText("message", status.fault ?? status.notice ?? "");
  setText("picked", today.picked);
  setText("attempts", today.attempts);
  setText("rate", today.picked_per_hour?.toFixed(0) ?? "–");
  setText("joints", formatJoints(view.joints));
  renderDevices(view);
  const skippedItems = status.left.map((fruit) => createListItem(`Fruit ${fruit.id} is skipped: ${fruit.reason}`, false));
  getElement("skipped").replaceChildren(...skippedItems);
  drawForcePlot(getContext(getElement("force")), view.force_n);
  drawArm(getContext(getElement("arm")), view.skeleton_mm);
  renderRecentAttempts(view.recent);
}

async function refreshView() {
  const response = await fetchApi("view", LINK_TIMEOUT_MS);
  if (!response.ok) {
    lastResponseAtMs = performance.now();
    renderLinkState(`NO ACCESS: ${await response.text()}`);
    return;
  }
  const previousClockMs = currentView?.moment.clock_ms;
  currentView = /** @type {DashboardView} */ (await response.json());
  // The HTTP server still responds if the control loop hangs, but the controller's clock stops.
  if (currentView.moment.clock_ms === previousClockMs) return;
  lastResponseAtMs = performance.now();
  renderLinkState(null);
  renderView(currentView);
}

async function pollView() {
  while (true) {
    await refreshView().catch(() => renderLinkState(LINK_LOST_WARNING));
    await sleep(POLL_PERIOD_MS);
  }
}

/** @param {number | undefined} exposedAtMs The controller time of the displayed frame. */
function formatFrameAge(exposedAtMs) {
  if (exposedAtMs === undefined) return "No frame yet.";
  const ageMs = (currentView?.moment.clock_ms ?? 0) - exposedAtMs;
  return ageMs > MAX_FRAME_AGE_MS ? `This frame is ${Math.round(ageMs / 1000)} s old.` : "";
}

async function pollFrames() {
  const colorCanvas = getElement("colour");
  /** @type {number | undefined} */
  let displayedAtMs;
  while (true) {
    setText("frame-age", formatFrameAge(displayedAtMs));
    if (currentView?.picture && currentView.picture[0] !== displayedAtMs) {
      const [exposedAtMs, overlay] = currentView.picture;
      try {
        drawCameraFrame(getContext(colorCanvas), await fetchBitmap(`colour/${exposedAtMs}`), overlay);
        displayedAtMs = exposedAtMs;
        colorCanvas.dataset.atMs = String(exposedAtMs);
        drawImage(getContext(getElement("depth")), await fetchBitmap(`depth/${exposedAtMs}`));
      } catch {
        // The frame has been evicted, or the link is lost. The displayed age reveals both.
      }
    }
    await sleep(POLL_PERIOD_MS);
  }
}

/**
 * Sends `request` once, and displays any refusal.
 * @param {string} request
 * @returns {Promise<boolean>} Whether the daemon responded.
 */
async function trySendRequest(request) {
  try {
    const response = await fetchApi("call", REQUEST_TIMEOUT_MS, { request, seen: currentView?.moment });
    const reason = response.status === HTTP_CONFLICT ? (await response.json()).refused : await response.text();
    setText("refusal", response.ok ? "" : `${request} was refused: ${reason}`);
    return true;
  } catch {
    setText("refusal", `${request} is not confirmed. If the arm is moving, use the emergency stop.`);
    return false;
  }
}

/** @param {string} request */
async function sendRequest(request) {
  if (pendingRequests.has(request)) return;
  pendingRequests.add(request);
  while (!(await trySendRequest(request)) && HALT_REQUESTS.includes(request)) {
    await sleep(POLL_PERIOD_MS);
  }
  pendingRequests.delete(request);
}

function checkLinkTimeout() {
  if (performance.now() - lastResponseAtMs > LINK_TIMEOUT_MS) renderLinkState(LINK_LOST_WARNING);
}

for (const request of [...NON_HALT_REQUESTS, ...HALT_REQUESTS]) {
  getElement(request).addEventListener("click", () => sendRequest(request));
}
// `click` fires only on release, and not at all if the pointer slides off the button.
getElement("stop").addEventListener("pointerdown", () => sendRequest("stop"));
setInterval(checkLinkTimeout, POLL_PERIOD_MS);
pollView();
pollFrames();
