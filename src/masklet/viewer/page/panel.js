// The side panel: the selected track and what can be done to it, the review items, and the corrections.

import { $, capital, clock, complain, element, plural } from "./common.js";

export class Panel {
  #result;
  #player;
  #seen = new Set();

  constructor(result, player, thumbnails) {
    [this.#result, this.#player] = [result, player];
    $("merge").onclick = () => result.select(result.selected, !result.picking);
    $("split").onclick = () => result.correct({ kind: "split", track: result.selected, frame: result.number(result.frame) });
    $("delete").onclick = () => result.correct({ kind: "delete", track: result.selected });
    $("relabel").onsubmit = (event) => {
      event.preventDefault();
      $("label").blur();
      result.correct({ kind: "relabel", track: result.selected, label: $("label").value });
    };
    result.on("select", () => this.#showSelection(thumbnails));
    result.on("select frame", () => {
      $("split").disabled = !(result.track?.first < result.frame && result.frame <= result.track.last);
    });
    result.on("table", () => {
      $("classes").replaceChildren(...result.classes.map((label) => new Option("", label)));
      this.#listCorrections();
      this.#listReviewItems().catch(complain);
    });
  }

  undo(step = this.#result.corrections.at(-1)?.step) {
    if (step !== undefined) this.#result.correct({ kind: "undo", step });
  }

  nextReviewItem() {
    const next = $("review-items").querySelector(".current + li") ?? this.#firstUnseen() ?? $("review-items").firstChild;
    next?.click();
    next?.scrollIntoView({ block: "nearest" });
  }

  /** Returns the first item not yet looked at, where the list goes on after a correction has rebuilt it. */
  #firstUnseen() {
    return [...$("review-items").children].find((item) => !this.#seen.has(item.textContent));
  }

  #showSelection(thumbnails) {
    const { track, times, picking } = this.#result;
    [$("selection").hidden, $("nothing").hidden] = [!track, Boolean(track)];
    document.body.classList.toggle("picking", picking);
    if (!track) return;
    $("merge").ariaPressed = picking;
    $("title").textContent = `${track.label} ${track.id}`;
    $("details").replaceChildren(
      `${clock(times[track.first])} to ${clock(times[track.last])}`,
      element("br"),
      `${plural(track.frames, "frame")} · confidence ${track.confidence.toFixed(2)}`,
    );
    $("label").value = track.label;
    thumbnails.fill($("portrait"), track);
  }

  #listCorrections() {
    const items = this.#result.corrections.map(({ step, text }) =>
      element("li", {}, element("span", {}, capital(text)), element("button", { onclick: () => this.undo(step) }, "Undo")),
    );
    const none = element("li", { className: "dim" }, "None yet. Each is saved at once.");
    $("corrections").replaceChildren(...(items.length ? items.reverse() : [none]));
    $("num-corrections").textContent = items.length || "";
  }

  async #listReviewItems() {
    const { revision } = this.#result;
    $("review-items").inert = true; // until then, its buttons are for tracks as they were
    const items = await this.#result.request("review-items");
    if (revision !== this.#result.revision) return;
    const none = element("li", { className: "dim" }, "Nothing looks doubtful.");
    $("review-items").replaceChildren(...(items.length ? items.map((item) => this.#reviewItem(item)) : [none]));
    $("review-items").inert = false;
    $("num-review-items").textContent = items.length || "";
  }

  #reviewItem({ kind, text, tracks, frames }) {
    const result = this.#result;
    const showSide = (side) => {
      result.select(tracks.at(side));
      this.#player.go(frames.at(side));
    };
    const button = (name, action) =>
      element("button", { onclick: (event) => (event.stopPropagation(), action()) }, name);
    const sides = () => [button("Before", () => showSide(0)), button("After", () => showSide(-1))];
    const actions = {
      weak_link: [...sides(), button("No: split", () => result.correct({ kind: "split", track: tracks[0], frame: result.number(frames[1]) }))],
      missed_link: [...sides(), button("Yes: merge", () => result.correct({ kind: "merge", track: tracks[0], other: tracks[1] }))],
      label: [button("Rename", () => (showSide(0), $("label").select())), button("Remove", () => result.correct({ kind: "delete", track: tracks[0] }))],
    }[kind];
    const when = element("span", { className: "dim" }, ` ${clock(result.times[frames.at(-1)], 0)}`);
    const item = element("li", {}, element("button", { className: "question" }, text, when), element("div", { className: "row" }, ...actions));
    item.onclick = () => {
      for (const other of $("review-items").children) other.classList.toggle("current", other === item);
      this.#seen.add(item.textContent);
      showSide(-1);
    };
    return item;
  }
}
