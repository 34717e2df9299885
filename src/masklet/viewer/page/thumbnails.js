// Each thumbnail costs the server a seek. So they load one at a time, and only while they are on the page.

export class Thumbnails {
  #result;
  #urls = new Map();
  #waiting = new Map();
  #loading = false;

  constructor(result) {
    this.#result = result;
  }

  fill(target, track) {
    const key = `${track.id}:${track.first}:${track.last}`;
    target.style.setProperty("--colour", track.colour);
    target.style.backgroundImage = this.#urls.get(key) ?? "";
    this.#waiting.delete(target);
    if (this.#urls.has(key) || this.#result.problem) return;
    this.#waiting.set(target, { key, track });
    queueMicrotask(() => this.#load());
  }

  async #load() {
    if (this.#loading) return;
    this.#loading = true;
    for (const [target, { key, track }] of this.#waiting) {
      if (target.isConnected && !this.#urls.has(key)) {
        const image = await this.#result.request(`thumbnail/${track.id}`).catch(() => null);
        this.#urls.set(key, image ? `url(${URL.createObjectURL(image)})` : "");
      }
      if (this.#waiting.get(target)?.key !== key) continue;
      target.style.backgroundImage = this.#urls.get(key) ?? "";
      this.#waiting.delete(target);
    }
    this.#loading = false;
  }
}
