// COCO run-length masks, and how they are drawn.

export const ACCENT = "#2ee6a6";

export function newCanvas(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height });
}

function runsOf({ counts }) {
  if (Array.isArray(counts)) return counts;
  const runs = [];
  for (let at = 0; at < counts.length; ) {
    let value = 0, scale = 1, bits;
    do {
      bits = counts.charCodeAt(at++) - 48;
      value += (bits & 31) * scale;
      scale *= 32;
    } while (bits & 32);
    if (bits & 16) value -= scale;
    runs.push(runs.length > 2 ? value + runs[runs.length - 2] : value);
  }
  return runs;
}

/** A canvas of the given size that is opaque inside the mask. Only the columns that show are visited. */
export function stencil(rle, width, height) {
  const canvas = newCanvas(width, height), context = canvas.getContext("2d");
  const [rows, columns] = rle.size, runs = runsOf(rle), scale = height / rows;
  context.fillStyle = ACCENT;
  for (let x = 0, run = 0, start = 0; x < width; x++) {
    const top = Math.floor(((x + 0.5) * columns) / width) * rows;
    while (run < runs.length && start + runs[run] <= top) start += runs[run++];
    for (let i = run, from = start; i < runs.length && from < top + rows; from += runs[i++]) {
      if (i % 2) context.fillRect(x, (from - top) * scale, 1, runs[i] * scale);
    }
  }
  return canvas;
}

/** The mask of a canvas's opaque pixels, or null if it has none. */
export function rleOf(canvas) {
  const { width, height } = canvas, { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  const counts = [0];
  for (let x = 0; x < width; x++) {
    for (let y = 0; y < height; y++) {
      if (data[4 * (y * width + x) + 3] > 127 !== (counts.length % 2 === 0)) counts.push(0);
      counts[counts.length - 1]++;
    }
  }
  return counts.length > 1 ? { size: [height, width], counts } : null;
}

/** Draw the photo over the whole canvas; with a mask, outline it and dim the rest. */
export function drawOutlined(canvas, photo, rle) {
  const { width, height } = canvas, context = canvas.getContext("2d");
  context.drawImage(photo, 0, 0, width, height);
  if (!rle) return;
  context.fillStyle = "#080c1099";
  context.fillRect(0, 0, width, height);
  const inside = stencil(rle, width, height), reach = Math.max(3, Math.max(width, height) / 190);
  for (let turn = 0; turn < 12; turn++) {
    context.drawImage(inside, reach * Math.cos((turn * Math.PI) / 6), reach * Math.sin((turn * Math.PI) / 6));
  }
  const cut = inside.getContext("2d");
  cut.globalCompositeOperation = "source-in";
  cut.drawImage(photo, 0, 0, width, height);
  context.drawImage(inside, 0, 0);
}
