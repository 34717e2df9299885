// The timeline has the filters and a lane for each track. Only the visible lanes are in the DOM.

import { $, clamp, clock, element, indexAt } from "./common.js";

const LANE_PIXELS = 42; // as in style.css
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];

export class Timeline {
  #result;
  #player;
  #thumbnails;
  #listed = [];
  #lanes = new Map();
  #start = 0;
  #span;

  constructor(result, player, thumbnails) {
    [this.#result, this.#player, this.#thumbnails, this.#span] = [result, player, thumbnails, result.length];
    $("class-filter").onchange = () => result.setFilter({ label: $("class-filter").value });
    $("confidence-filter").oninput = () => result.setFilter({ confidence: $("confidence-filter").valueAsNumber });
    $("zoom-in").onclick = () => this.zoom(0.4);
    $("zoom-out").onclick = () => this.zoom(2.5);
    $("ruler").onpointerdown = (event) => {
      $("ruler").setPointerCapture(event.pointerId);
      player.go(this.#frameAt(event));
    };
    $("ruler").onpointermove = (event) => event.buttons && player.go(this.#frameAt(event));
    $("lanes").onscroll = () => this.#fill();
    new ResizeObserver(() => this.#redraw()).observe($("lanes"));
    result.on("table filter", () => this.#list());
    result.on("select", () => this.#reveal());
    result.on("frame", () => this.#follow());
  }

  zoom(factor) {
    this.#span = clamp(Math.round(this.#span * factor), Math.min(24, this.#result.length), this.#result.length);
    this.#centre();
  }

  /** Selects the track so many lanes further down. */
  step(lanes) {
    const row = this.#listed.indexOf(this.#result.track);
    const track = this.#listed[clamp(row < 0 ? 0 : row + lanes, 0, this.#listed.length - 1)];
    if (!track) return;
    this.#result.select(track.id);
    this.#visit(track, this.#player.wanted);
  }

  #list() {
    const { tracks, filter, listed } = this.#result;
    const labels = [...new Set([...tracks.values()].map(({ label }) => label))].sort();
    $("class-filter").replaceChildren(new Option("All classes", ""), ...labels.map((label) => new Option(label, label)));
    $("class-filter").value = filter.label;
    $("confidence-filter").value = filter.confidence;
    $("least").textContent = filter.confidence.toFixed(2);
    $("num-tracks").textContent = listed.length === tracks.size ? tracks.size : `${listed.length} of ${tracks.size}`;
    this.#listed = listed;
    $("rows").style.height = `${listed.length * LANE_PIXELS}px`;
    this.#redraw();
  }

  #redraw() {
    this.#lanes.clear();
    const why = this.#result.tracks.size ? "No track passes the filters." : "This video has no tracks.";
    $("rows").replaceChildren(this.#listed.length ? "" : element("p", { className: "dim" }, why));
    this.#fill();
    const { times } = this.#result;
    const [from, to] = [times[this.#start], times[this.#start + this.#span - 1]];
    const step = TICK_SECONDS.find((each) => ((to - from) / each) * 90 < $("ruler").clientWidth) ?? Infinity;
    $("ruler").replaceChildren();
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const mark = element("span", {}, clock(tick * step, step < 1 ? 1 : 0));
      mark.style.left = this.#percent(indexAt(times, tick * step + 1e-4) - this.#start);
      $("ruler").append(mark);
    }
    $("zoom-out").disabled = this.#span === this.#result.length;
    this.#follow();
  }

  #fill() {
    const first = Math.floor($("lanes").scrollTop / LANE_PIXELS);
    const visible = this.#listed.slice(first, first + Math.ceil($("lanes").clientHeight / LANE_PIXELS) + 1);
    for (const [track, lane] of this.#lanes) {
      if (visible.includes(track)) continue;
      lane.remove();
      this.#lanes.delete(track);
    }
    visible.forEach((track, offset) => {
      if (!this.#lanes.has(track)) this.#lanes.set(track, $("rows").appendChild(this.#lane(track, first + offset)));
      this.#lanes.get(track).classList.toggle("selected", track.id === this.#result.selected);
    });
  }

  #lane(track, row) {
    const bar = ([first, last], className = "") => {
      const node = element("i", { className });
      Object.assign(node.style, { left: this.#percent(first - this.#start), width: this.#percent(last - first + 1) });
      return node;
    };
    const stretches = track.stretches.filter(([first, last]) => last >= this.#start && first < this.#start + this.#span);
    const strip = element("div", { className: "strip" }, bar([track.first, track.last], "extent"), ...stretches.map((each) => bar(each)));
    const thumbnail = element("span", { className: "thumbnail" });
    const name = element(
      "div",
      { className: "name" },
      thumbnail,
      element("span", { className: "label", title: track.label }, `${track.label} ${track.id}`),
      element("span", { className: "dim", title: "Confidence" }, track.confidence.toFixed(2)),
    );
    const lane = element("div", { className: "lane" }, name, strip);
    lane.dataset.track = track.id;
    lane.style.top = `${row * LANE_PIXELS}px`;
    lane.style.setProperty("--colour", track.colour);
    lane.onclick = (event) => {
      this.#visit(track, strip.contains(event.target) ? this.#frameAt(event) : this.#player.wanted);
      this.#result.pick(track.id);
    };
    this.#thumbnails.fill(thumbnail, track);
    return lane;
  }

  /** Goes to the frame nearest to this one in which the track shows. */
  #visit(track, frame) {
    const candidates = track.stretches.map(([first, last]) => clamp(clamp(frame, first, last), track.first, track.last));
    const nearest = candidates.reduce((a, b) => (Math.abs(b - frame) < Math.abs(a - frame) ? b : a));
    if (nearest !== this.#player.wanted) this.#player.go(nearest);
  }

  #reveal() {
    const [row, lanes] = [this.#listed.indexOf(this.#result.track), $("lanes")];
    const lowest = (row + 1) * LANE_PIXELS + $("head").offsetHeight - lanes.clientHeight;
    if (row >= 0) lanes.scrollTop = clamp(lanes.scrollTop, lowest, row * LANE_PIXELS);
    this.#fill();
  }

  #follow() {
    const offset = this.#result.frame - this.#start;
    if (offset < 0 || offset >= this.#span) this.#centre();
    else $("lanes").style.setProperty("--now", this.#percent(offset));
  }

  #centre() {
    this.#start = clamp(this.#result.frame - Math.floor(this.#span / 2), 0, this.#result.length - this.#span);
    this.#redraw();
  }

  #percent(frames) {
    return `${(100 * frames) / this.#span}%`;
  }

  #frameAt({ clientX }) {
    const { left, width } = $("ruler").getBoundingClientRect();
    return this.#start + clamp(Math.floor(((clientX - left) / width) * this.#span), 0, this.#span - 1);
  }
}
