// Opens the video that the address names, or lists the videos. It also binds the keyboard shortcuts.

import { $, clock, element, plural, request, say } from "./common.js";
import { Panel } from "./panel.js";
import { Player } from "./player.js";
import { Result } from "./result.js";
import { Thumbnails } from "./thumbnails.js";
import { Timeline } from "./timeline.js";

function listVideos(videos) {
  const cards = videos.map(({ name, problem, frames, labels, corrections }, videoIndex) => {
    if (problem) return element("a", {}, element("strong", {}, name), element("span", { className: "dim" }, problem));
    const found = labels.slice(0, 4).map(([label, count]) => `${count} ${label}`).join(", ") || "no tracks";
    const facts = [plural(frames, "frame"), found, ...(corrections ? [plural(corrections, "correction")] : [])];
    const image = element("img", { loading: "lazy", alt: "", src: `api/${videoIndex}/frame/${Math.floor(frames / 2)}` });
    const href = `?${new URLSearchParams({ video: name })}`;
    return element("a", { href }, image, element("strong", {}, name), element("span", { className: "dim" }, facts.join(" · ")));
  });
  $("videos").replaceChildren(...cards.map((card) => element("li", {}, card)));
  $("videos").hidden = false;
  $("name").textContent = plural(videos.length, "video");
}

async function open(videoIndex, name) {
  $("name").textContent = name;
  document.title = `${name} · masklet`;
  const result = await Result.open(videoIndex);
  const seconds = result.times.at(-1) - result.times[0];
  $("facts").textContent = `${result.width}×${result.height} · ${plural(result.length, "frame")} · ${clock(seconds, 0)}`;
  $("work").hidden = false;
  const [player, thumbnails] = [new Player(result), new Thumbnails(result)];
  bindKeys(result, player, new Timeline(result, player, thumbnails), new Panel(result, player, thumbnails));
}

function bindKeys(result, player, timeline, panel) {
  const onTrack = (action) => () => result.track && action();
  const keys = {
    " ": () => player.toggle(),
    arrowleft: ({ shiftKey }) => player.go(player.wanted - (shiftKey ? 10 : 1)),
    arrowright: ({ shiftKey }) => player.go(player.wanted + (shiftKey ? 10 : 1)),
    home: () => player.go(0),
    end: () => player.go(Infinity),
    arrowup: () => timeline.step(-1),
    arrowdown: () => timeline.step(1),
    "+": () => timeline.zoom(0.4),
    "-": () => timeline.zoom(2.5),
    escape: () => result.select(result.picking ? result.selected : null),
    n: () => panel.nextReviewItem(),
    z: ({ shiftKey }) => shiftKey || panel.undo(), // with Shift, people mean redo
    m: onTrack(() => $("merge").click()),
    s: onTrack(() => $("split").click()),
    l: onTrack(() => $("label").select()),
    delete: onTrack(() => $("delete").click()),
  };
  // A control that was used with the mouse gives the keys back. One reached with Tab keeps its own.
  addEventListener("pointerup", () => setTimeout(() => document.activeElement.matches("button, [type=range]") && document.activeElement.blur()));
  addEventListener("change", ({ target }) => target.matches("select") && target.blur());
  addEventListener("keydown", (event) => {
    const [key, { target }] = [event.key?.toLowerCase(), event];
    if (key === "escape") target.blur();
    const taken = target.matches("#label, select, .short") || (key === " " && target.matches("button"));
    const chord = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
    if (taken || chord || !Object.hasOwn(keys, key)) return;
    event.preventDefault();
    if (!event.repeat || !["z", "s", "delete"].includes(key)) keys[key](event);
  });
}

try {
  const names = await request("names");
  const videoIndex = names.length === 1 ? 0 : names.indexOf(new URLSearchParams(location.search).get("video"));
  $("all").hidden = names.length === 1 || videoIndex < 0;
  if (videoIndex < 0) listVideos(await request("videos"));
  else await open(videoIndex, names[videoIndex]);
} catch (error) {
  say(error.message, { error: true, lasting: true });
}
