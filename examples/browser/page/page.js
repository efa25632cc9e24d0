import init, { Digits } from "./built/digits.js";
import { pixelsOf } from "./pixels.js";

await init();
const model = new Digits();

const element = (id) => document.getElementById(id);
const pad = element("pad"), pen = pad.getContext("2d"), seen = element("seen").getContext("2d");
const rows = Array.from({ length: 10 }, (_, digit) => {
  const row = element("score").content.firstChild.cloneNode(true);
  row.querySelector("b").textContent = digit;
  return element("scores").appendChild(row);
});
// The stroke that each finger, pen or mouse is drawing.
const unfinished = new Map();
let strokes = [];

function show() {
  const pixels = strokes.length ? pixelsOf(strokes) : new Float32Array(64);
  const scores = strokes.length ? model.scores(pixels) : new Float32Array(10);
  seen.putImageData(new ImageData(new Uint8ClampedArray([...pixels].flatMap((ink) => [0, 0, 0, 255 * ink])), 8), 0, 0);
  rows.forEach((row, digit) => {
    row.querySelector("meter").value = scores[digit];
    row.querySelector("output").value = `${Math.round(100 * scores[digit])}%`;
  });
  element("answer").textContent = strokes.length ? `That is ${scores.indexOf(Math.max(...scores))}.` : "";
}

function draw({ pointerId, offsetX, offsetY }) {
  const stroke = unfinished.get(pointerId);
  if (!stroke) return;
  pen.beginPath();
  pen.moveTo(...(stroke.at(-1) ?? [offsetX, offsetY]));
  pen.lineTo(offsetX, offsetY);
  pen.stroke();
  stroke.push([offsetX, offsetY]);
}

Object.assign(pen, { lineWidth: 16, lineCap: "round" });
pad.onpointerdown = (event) => {
  if (event.button !== 0) return;
  pad.setPointerCapture(event.pointerId);
  unfinished.set(event.pointerId, []);
  draw(event);
};
pad.onpointermove = draw;
pad.onpointerup = pad.onpointercancel = ({ pointerId }) => {
  if (!unfinished.has(pointerId)) return;
  strokes.push(unfinished.get(pointerId));
  unfinished.delete(pointerId);
  show();
};
element("clear").onclick = () => {
  strokes = [];
  pen.clearRect(0, 0, pad.width, pad.height);
  show();
};
show();
