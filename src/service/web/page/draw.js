// Canvas rendering: the camera frame with its overlay, the force plot, and the arm's projections.

/**
 * @typedef {[number, number]} Pixel
 * @typedef {{class: string, score: number, box: [number, number, number, number]}} Detection
 * @typedef {{size: Pixel, boxes: Detection[], approaches: Pixel[][], left: [Pixel, string][]}} Overlay
 * @typedef {{color: string, width: number}} LineStyle
 */

const LABEL_FONT_CSS_PX = 14;
const LABEL_LINE_HEIGHT = 1.2;
const LABEL_PADDING_PX = 4;
const LABEL_BACKGROUND = "#fff";

const DETECTION_STYLE = { color: "#fff", width: 5 };
const APPROACH_STYLE = { color: "#0ff", width: 10 };
const SKIP_LABEL_BACKGROUND = "#ffe100";
const SKIP_LABEL_OFFSET_PX = 40;

/** The number of samples across the force plot. It must equal the constant of that name in telemetry.rs. */
const FORCE_SAMPLE_COUNT = 300;
const MIN_FORCE_RANGE_N = 5;
/** The fraction of the canvas height between the lowest and the highest grid line. */
const FORCE_PLOT_FRACTION = 0.9;
const GRID_LABEL_OFFSET_PX = 12;
const GRID_STYLE = { color: "#888", width: 1 };
const FORCE_STYLE = { color: "#003ca0", width: 4 };

const ARM_SCALE_PX_PER_MM = 0.36;
/** Orthographic projections of the base frame, each with x to the right and `verticalAxis` up. */
const ARM_PROJECTIONS = [
  { title: "side view", originX: 70, originY: 330, verticalAxis: 2 },
  { title: "top view", originX: 390, originY: 190, verticalAxis: 1 },
];
const PROJECTION_TITLE_OFFSET_PX = 60;
const LINK_STYLE = { color: "#000", width: 10 };
const TOOL_STYLE = { color: "#c80000", width: 22 };

/** @param {CanvasRenderingContext2D} context @param {number[][]} points @param {LineStyle} style */
function drawPolyline(context, points, style) {
  context.strokeStyle = style.color;
  context.lineWidth = style.width;
  context.lineJoin = "round";
  context.lineCap = "round";
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.stroke();
}

/**
 * Draws `text` on a filled rectangle, clamped to the canvas. The font size is constant in CSS pixels.
 * @param {CanvasRenderingContext2D} context
 * @param {number[]} position The rectangle's bottom-left corner.
 * @param {string} text
 * @param {string} background
 */
function drawLabel(context, [x, y], text, background) {
  const { width, height, clientWidth } = context.canvas;
  const fontSize = (LABEL_FONT_CSS_PX * width) / (clientWidth || width);
  context.font = `bold ${fontSize}px system-ui, sans-serif`;
  context.textBaseline = "top";
  const labelWidth = context.measureText(text).width + 2 * LABEL_PADDING_PX;
  const labelHeight = LABEL_LINE_HEIGHT * fontSize;
  const left = Math.max(0, Math.min(x, width - labelWidth));
  const top = Math.max(0, Math.min(y, height) - labelHeight);
  context.fillStyle = background;
  context.fillRect(left, top, labelWidth, labelHeight);
  context.fillStyle = "#000";
  context.fillText(text, left + LABEL_PADDING_PX, top + (labelHeight - fontSize) / 2);
}

/**
 * Scales `bitmap` to the canvas, and releases it.
 * @param {CanvasRenderingContext2D} context @param {ImageBitmap} bitmap
 */
export function drawImage(context, bitmap) {
  context.drawImage(bitmap, 0, 0, context.canvas.width, context.canvas.height);
  bitmap.close();
}

/** @param {CanvasRenderingContext2D} context @param {ImageBitmap} bitmap @param {Overlay} overlay */
export function drawCameraFrame(context, bitmap, overlay) {
  [context.canvas.width, context.canvas.height] = overlay.size;
  drawImage(context, bitmap);
  for (const detection of overlay.boxes) {
    const [left, top, right, bottom] = detection.box;
    drawPolyline(context, [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]], DETECTION_STYLE);
    drawLabel(context, [left, top], detection.class, DETECTION_STYLE.color);
  }
  for (const [start, end] of overlay.approaches) {
    drawPolyline(context, [start, end], APPROACH_STYLE);
    drawLabel(context, end, "picking", APPROACH_STYLE.color);
  }
  for (const [[x, y], reason] of overlay.left) {
    drawLabel(context, [x, y + SKIP_LABEL_OFFSET_PX], reason, SKIP_LABEL_BACKGROUND);
  }
}

/** @param {CanvasRenderingContext2D} context @param {number[]} forcesN Oldest first; the newest is at the right edge. */
export function drawForcePlot(context, forcesN) {
  const { width, height } = context.canvas;
  const rangeN = Math.max(MIN_FORCE_RANGE_N, ...forcesN.map((forceN) => Math.ceil(Math.abs(forceN))));
  const toCanvasX = (/** @type {number} */ index) => width * (1 + (index + 1 - forcesN.length) / FORCE_SAMPLE_COUNT);
  const toCanvasY = (/** @type {number} */ forceN) => (height / 2) * (1 - (FORCE_PLOT_FRACTION * forceN) / rangeN);
  context.reset();
  for (const gridForceN of [rangeN, 0, -rangeN]) {
    const y = toCanvasY(gridForceN);
    drawPolyline(context, [[0, y], [width, y]], GRID_STYLE);
    drawLabel(context, [0, y + GRID_LABEL_OFFSET_PX], `${gridForceN} N`, LABEL_BACKGROUND);
  }
  drawPolyline(context, forcesN.map((forceN, index) => [toCanvasX(index), toCanvasY(forceN)]), FORCE_STYLE);
}

/** @param {CanvasRenderingContext2D} context @param {number[][]} skeletonMm Link end points; the last is the tool's. */
export function drawArm(context, skeletonMm) {
  context.reset();
  if (skeletonMm.length === 0) return;
  for (const { title, originX, originY, verticalAxis } of ARM_PROJECTIONS) {
    const points = [[0, 0, 0], ...skeletonMm].map((pointMm) => [
      originX + ARM_SCALE_PX_PER_MM * pointMm[0],
      originY - ARM_SCALE_PX_PER_MM * pointMm[verticalAxis],
    ]);
    drawPolyline(context, points, LINK_STYLE);
    drawPolyline(context, points.slice(-2), TOOL_STYLE);
    drawLabel(context, [originX - PROJECTION_TITLE_OFFSET_PX, 0], title, LABEL_BACKGROUND);
  }
}
