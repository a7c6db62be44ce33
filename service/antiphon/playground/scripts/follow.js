const NEAR_END = 40; // pixels

/** Keeps a box scrolled to its end until the reader scrolls up, even while it is out of sight. */
export class Follower {
  #box;
  #isFollowing = false;
  #top = 0;

  /** @param {HTMLElement} box  @param {() => boolean} isGrowing */
  constructor(box, isGrowing = () => true) {
    this.#box = box;
    box.addEventListener("scroll", () => {
      if (!box.clientHeight) return;
      if (box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END) this.#isFollowing = true;
      else if (box.scrollTop < this.#top) this.#isFollowing = false;
      this.#top = box.scrollTop;
    });
    new ResizeObserver(() => isGrowing() && this.keepUp()).observe(box);
  }

  start() {
    this.#isFollowing = true;
    this.#top = 0;
    this.keepUp();
  }

  keepUp() {
    if (this.#isFollowing) this.#box.scrollTop = this.#box.scrollHeight;
  }
}
