// One video's result, and what the user has chosen in it. The other parts listen for its events:
// "table" (the tracks changed), "filter", "select" and "frame" (another one is on the screen).

import { complain, request, say } from "./common.js";

const CHUNK_FRAMES = 16; // of masks in one request
const MAX_CACHED_CHUNKS = 64;

export class Result extends EventTarget {
  selected = null;
  frame = 0;
  picking = false;
  filter = { label: "", confidence: 0 };
  #chunks = new Map();
  #saving = false;

  static async open(videoIndex) {
    const [video, table] = await Promise.all([request(`${videoIndex}/video`), request(`${videoIndex}/table`)]);
    const result = Object.assign(new Result(), video, { videoIndex, length: video.times.length });
    result.#setTable(table);
    return result;
  }

  /** Adds a listener for these space-separated events, and calls it once now. */
  on(events, listener) {
    for (const name of events.split(" ")) this.addEventListener(name, listener);
    listener();
  }

  emit(name) {
    this.dispatchEvent(new Event(name));
  }

  request(path, body) {
    return request(`${this.videoIndex}/${path}`, body);
  }

  /** Returns a frame's number in the source, as tracks.csv has it. */
  number(index) {
    return this.numbers?.[index] ?? index;
  }

  get track() {
    return this.tracks.get(this.selected);
  }

  passes(track) {
    return track && track.confidence >= this.filter.confidence && ["", track.label].includes(this.filter.label);
  }

  get listed() {
    return [...this.tracks.values()].filter((track) => this.passes(track));
  }

  setFilter(change) {
    Object.assign(this.filter, change);
    this.emit("filter");
    if (this.track && !this.passes(this.track)) this.select(null);
  }

  select(id, picking = false) {
    if (picking) say("Click the track to merge with this one, or press Esc.", { lasting: true });
    else if (this.picking) say();
    Object.assign(this, { selected: id, picking });
    if (this.track && !this.passes(this.track)) this.setFilter({ label: "", confidence: 0 });
    this.emit("select");
  }

  /** Handles a click on a track, which completes a merge if one is under way. */
  pick(id) {
    if (!this.picking) this.select(id);
    else if (id !== null && id !== this.selected) this.correct({ kind: "merge", track: this.selected, other: id });
  }

  async masks(index) {
    const start = index - (index % CHUNK_FRAMES);
    if (!this.#chunks.has(start)) {
      const chunks = this.#chunks;
      if (chunks.size >= MAX_CACHED_CHUNKS) chunks.delete(chunks.keys().next().value);
      chunks.set(start, this.request(`masks/${start}/${start + CHUNK_FRAMES}`));
      chunks.get(start).catch(() => chunks.delete(start));
    }
    return (await this.#chunks.get(start))[index - start];
  }

  async correct(correction) {
    if (this.#saving) return say("That was not done: the last correction is still being saved.", { error: true });
    this.#saving = true;
    try {
      const undone = this.corrections.find(({ step }) => step === correction.step);
      const table = await this.request("corrections", { ...correction, revision: this.revision });
      this.#setTable(table, table.made ?? correction.track);
      say(undone ? `Undone: ${undone.text}` : `${table.corrections.at(-1).text}. Press Z to undo.`);
    } catch (error) {
      await this.request("table").then((table) => this.#setTable(table), complain);
      complain(error);
    } finally {
      this.#saving = false;
    }
  }

  #setTable({ revision, classes, tracks, corrections }, selected = this.selected) {
    Object.assign(this, { revision, classes, corrections, tracks: new Map(tracks.map((track) => [track.id, track])) });
    this.#chunks = new Map();
    if (!tracks.some(({ label }) => label === this.filter.label)) this.filter.label = "";
    this.emit("table");
    this.select(this.tracks.has(selected) ? selected : null);
  }
}
