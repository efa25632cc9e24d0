// Brings strokes into the form of the training data. There a digit stands upright in a square of 32 dots, fills
// its height and about 23 dots of its width, and has about 313 black dots. A pixel is the share of 4 by 4 of them.
const SIDE = 32, WIDTH = 23, BLACK = 313, PEN = 4;

/** 8 rows of 8 pixels from 0 to 1, for lists of points `[x, y]` of any size, place and slant. */
export function pixelsOf(strokes) {
  const points = fit(upright(strokes.flatMap(evenlySpaced)));
  // The dots that are nearest to the strokes turn black, so a short stroke is a thick one, as in the data.
  const dots = Array.from({ length: SIDE * SIDE }, (_, at) => {
    const x = at % SIDE, y = Math.floor(at / SIDE);
    const distance = least(points.map(([a, b]) => (a - x - 0.5) ** 2 + (b - y - 0.5) ** 2));
    return { pixel: 8 * (y >> 2) + (x >> 2), distance };
  });
  const pixels = new Float32Array(64);
  for (const { pixel } of dots.sort((a, b) => a.distance - b.distance).slice(0, BLACK)) pixels[pixel] += 1 / 16;
  return pixels;
}

const least = (values) => values.reduce((a, b) => Math.min(a, b));
const most = (values) => values.reduce((a, b) => Math.max(a, b));
const mean = (values) => values.reduce((a, b) => a + b) / values.length;
const columns = (points) => [points.map(([x]) => x), points.map(([, y]) => y)];

/** Points at equal steps along a stroke, so that the speed of the hand does not count. */
function evenlySpaced(stroke) {
  const STEP = 2, points = [stroke[0]];
  for (const [x, y] of stroke) {
    for (;;) {
      const [a, b] = points.at(-1), share = STEP / Math.hypot(x - a, y - b);
      if (share > 1) break;
      points.push([a + (x - a) * share, b + (y - b) * share]);
    }
  }
  return points;
}

/** Shears the points until `x` no longer drifts with `y`, but by 45 degrees at most. */
function upright(points) {
  const [middleX, middleY] = columns(points).map(mean);
  const drift = mean(points.map(([x, y]) => (x - middleX) * (y - middleY)));
  const slant = drift / Math.max(mean(points.map(([, y]) => (y - middleY) ** 2)), Math.abs(drift), 1);
  return points.map(([x, y]) => [x - slant * y, y]);
}

/** Scales the points to the square. A narrow digit is widened only so far, or the wobble of a 1 would fill it. */
function fit(points) {
  const [xs, ys] = columns(points), [middle, top] = [mean(xs), least(ys)];
  const down = (SIDE - PEN) / Math.max(most(ys) - top, 1);
  const across = Math.min((WIDTH - PEN) / (most(xs) - least(xs)), 1.5 * down);
  return points.map(([x, y]) => [SIDE / 2 + (x - middle) * across, PEN / 2 + (y - top) * down]);
}
