// The player draws a frame and its masks. The server decodes each frame, and the two are only ever drawn together.

import { $, clamp, clock, complain, indexAt } from "./common.js";

export class Player {
  wanted = 0;
  #result;
  #shown = { image: null, objects: [] };
  #loading = false;
  #stale = false;
  #playing = null;
  #hovered = null;
  #toScreen = new DOMMatrix();
  #context = $("canvas").getContext("2d");

  constructor(result) {
    this.#result = result;
    const problem = result.problem ?? result.damage;
    Object.assign($("problem"), { textContent: problem, hidden: !problem });
    $("scrubber").max = result.length - 1;
    $("scrubber").oninput = () => this.go($("scrubber").valueAsNumber);
    $("back").onclick = () => this.go(this.wanted - 1);
    $("forward").onclick = () => this.go(this.wanted + 1);
    $("play").onclick = () => this.toggle();
    $("opacity").oninput = () => this.#draw();
    $("canvas").onclick = (event) => result.pick(this.#objectAt(event));
    $("canvas").onmousemove = (event) => this.#hover(this.#objectAt(event));
    $("canvas").onmouseleave = () => this.#hover(null);
    new ResizeObserver(() => this.#draw()).observe($("stage"));
    result.on("select filter", () => this.#draw());
    result.on("table", () => this.#show(this.wanted));
  }

  /** Pauses, and shows the frame with this index. */
  go(index) {
    this.#pause();
    this.#show(clamp(index, 0, this.#result.length - 1));
  }

  /** Plays by the frames' own times, and leaves out any that don't arrive in time. */
  toggle() {
    if (this.#playing) return this.#pause();
    const { times, length } = this.#result;
    let [time, last] = [times[this.wanted === length - 1 ? 0 : this.wanted], performance.now()];
    const tick = () => {
      const now = performance.now();
      [time, last] = [time + (Math.min(now - last, 200) / 1000) * $("speed").value, now];
      const index = indexAt(times, time);
      if (index !== this.wanted) this.#show(index);
      if (index === length - 1) this.#pause();
      else this.#playing = requestAnimationFrame(tick);
    };
    this.#playing = requestAnimationFrame(tick);
    $("play").ariaLabel = "Pause";
  }

  #pause() {
    cancelAnimationFrame(this.#playing);
    this.#playing = null;
    $("play").ariaLabel = "Play";
  }

  /** Loads one frame at a time, and then skips to the latest wanted, so that scrubbing builds no queue. */
  async #show(index) {
    $("scrubber").value = this.wanted = index;
    this.#stale = true;
    if (this.#loading) return;
    this.#loading = true;
    try {
      while (this.#stale) await this.#load(this.wanted);
    } catch (error) {
      this.#pause();
      complain(error);
    }
    this.#loading = false;
  }

  async #load(index) {
    const result = this.#result;
    this.#stale = false;
    const [image, masks] = await Promise.all([
      result.problem ? null : result.request(`frame/${index}`).then(createImageBitmap),
      result.masks(index),
    ]);
    this.#shown.image?.close();
    // Small objects go on top, such as a bag on a person.
    const objects = masks.map((mask) => ({ ...mask, path: new Path2D(mask.path) })).sort((a, b) => b.area - a.area);
    this.#shown = { image, objects };
    result.frame = index;
    this.#draw();
    $("clock").textContent = `${clock(result.times[index])} · frame ${result.number(index)}`;
    result.emit("frame");
  }

  get #objects() {
    return this.#shown.objects.filter(({ id }) => this.#result.passes(this.#result.tracks.get(id)));
  }

  #onScreen(path) {
    const placed = new Path2D();
    placed.addPath(path, this.#toScreen.translate(0.5, 0.5));
    return placed;
  }

  #objectAt({ offsetX, offsetY }) {
    const [x, y] = [offsetX * devicePixelRatio, offsetY * devicePixelRatio];
    return this.#objects.findLast(({ path }) => this.#context.isPointInPath(this.#onScreen(path), x, y, "evenodd"))?.id ?? null;
  }

  #hover(id) {
    if (id === this.#hovered) return;
    this.#hovered = id;
    $("canvas").style.cursor = id === null ? "" : "pointer";
    this.#draw();
  }

  #draw() {
    const [context, canvas, result] = [this.#context, $("canvas"), this.#result];
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    const width = Math.min(canvas.clientWidth, canvas.clientHeight * result.aspect);
    const height = width / result.aspect;
    const [left, top] = [(canvas.clientWidth - width) / 2, (canvas.clientHeight - height) / 2];
    this.#toScreen = new DOMMatrix([width / result.width, 0, 0, height / result.height, left, top]);
    context.fillStyle = "#20242c";
    context.fillRect(left, top, width, height);
    if (this.#shown.image) context.drawImage(this.#shown.image, left, top, width, height);

    const opacity = $("opacity").valueAsNumber;
    context.lineJoin = "round";
    for (const { id, path } of this.#objects) {
      const [placed, chosen] = [this.#onScreen(path), id === result.selected];
      context.fillStyle = result.tracks.get(id).colour;
      context.globalAlpha = opacity;
      context.fill(placed, "evenodd");
      context.globalAlpha = 1;
      context.strokeStyle = chosen ? "#fff" : context.fillStyle;
      context.lineWidth = chosen || id === this.#hovered ? 3 : 1.5;
      if (opacity || chosen) context.stroke(placed);
    }
    const labels = [];
    if (opacity) for (const { id, box } of this.#objects.reverse()) this.#drawLabel(result.tracks.get(id), box, top, labels);
  }

  /** Draws a track's label above its mask, or else below the labels that are there already. */
  #drawLabel(track, [x0, y0, x1], ceiling, labels) {
    const [context, text] = [this.#context, `${track.label} ${track.id}`];
    context.font = "600 12px system-ui, sans-serif";
    const width = Math.min(context.measureText(text).width, 240) + 12;
    const anchor = this.#toScreen.transformPoint({ x: (x0 + x1) / 2, y: y0 });
    const x = clamp(anchor.x - width / 2, 0, $("canvas").clientWidth - width);
    let y = Math.max(anchor.y - 23, ceiling + 2);
    while (labels.some((label) => x < label.x + label.width && label.x < x + width && Math.abs(label.y - y) < 20)) y += 21;
    labels.push({ x, y, width });
    context.fillStyle = track.id === this.#result.selected ? "#fff" : track.colour;
    context.beginPath();
    context.roundRect(x, y, width, 19, 5);
    context.fill();
    context.fillStyle = "#000";
    context.fillText(text, x + 6, y + 14, 240);
  }
}
