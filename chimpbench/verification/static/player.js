// Plays a clip, and draws its boxes and its timeline. Times are seconds in the recording.

const MIN_DRAG_PIXELS = 5;
const SPEED_RANGE = [1 / 16, 16];
const AUDIBLE_RANGE_HZ = [150, 12000];

const select = (selector) => document.querySelector(selector);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Return about `count` round values from `low` to `high`. */
function listTicks(low, high, count) {
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = [1, 2, 5, 10].map((factor) => factor * magnitude).find((size) => (high - low) / size <= count);
  const firstIndex = Math.ceil(low / step);
  const length = Math.floor(high / step) - firstIndex + 1;
  return Array.from({ length }, (_, index) => Number(((firstIndex + index) * step).toPrecision(12)));
}

function drawAxis(element, side, low, high, count, formatValue) {
  const ticks = listTicks(low, high, count).map((value) => {
    const tick = document.createElement("span");
    tick.textContent = formatValue(value);
    tick.style[side] = `${(100 * (value - low)) / (high - low)}%`;
    return tick;
  });
  element.replaceChildren(...ticks);
}

/** Return the box of a segment, whose rows are [time, x1, y1, x2, y2], or null if it is not in view. */
function interpolateBox(segment, time) {
  if (time < segment[0][0] - 0.05 || time > segment.at(-1)[0] + 0.05) return null;
  const next = segment.find((row) => row[0] >= time) ?? segment.at(-1);
  const previous = segment.findLast((row) => row[0] <= time) ?? next;
  const weight = next[0] > previous[0] ? (time - previous[0]) / (next[0] - previous[0]) : 0;
  return previous.slice(1).map((value, index) => value + weight * (next[index + 1] - value));
}

/** Return the power of two that brings the middle of an ultrasonic or infrasonic band into hearing. */
function chooseSpeed([lowHz, highHz]) {
  const middleHz = (lowHz + highHz) / 2;
  const isAudible = highHz > 2 * AUDIBLE_RANGE_HZ[0] && middleHz < 2 * AUDIBLE_RANGE_HZ[1];
  if (isAudible) return 1;
  return clamp(2 ** Math.round(Math.log2((middleHz > 1000 ? 6000 : 400) / middleHz)), ...SPEED_RANGE);
}

export class Player {
  /** `onSelect(start, end)` is called when an interval is dragged out, and `onRemove(event)` for an added one. */
  constructor(onSelect, onRemove) {
    this.media = select("video");
    this.media.preservesPitch = false;
    this.timeline = select("#timeline");
    this.onSelect = onSelect;
    this.onRemove = onRemove;
    this.clip = null;
    this.bounds = null;
    this.speed = null;
    this.isBlocked = false;
    this.timeline.addEventListener("pointerdown", (event) => this.startDrag(event));
    this.drawFrame();
  }

  get time() {
    return Math.min(this.clip.start + this.media.currentTime, this.clip.end);
  }

  clear() {
    this.clip = null;
    this.media.pause();
    select("#picture").hidden = select("#sound").hidden = true;
    select("#playback").textContent = "";
  }

  /** Resolve once the clip can be perceived. Reject if the browser cannot decode it. */
  async show(clip, bounds) {
    this.clip = clip;
    this.bounds = bounds;
    const isImage = clip.kind === "image";
    const image = select("#picture img");
    select("#picture").hidden = clip.kind === "audio";
    select("#sound").hidden = this.media.hidden = isImage;
    image.hidden = !isImage;
    if (clip.size) select("#boxes").setAttribute("viewBox", `0 0 ${clip.size.join(" ")}`);
    if (isImage) {
      this.media.pause();
      image.src = clip.mediaUrl;
      return image.decode();
    }
    this.drawTimeline();
    this.media.src = clip.mediaUrl;
    if (clip.kind === "audio") this.speed ??= chooseSpeed(clip.band);
    this.media.playbackRate = this.speed ?? 1;
    return this.play();
  }

  async play() {
    try {
      await this.media.play();
      this.isBlocked = false;
    } catch (error) {
      // Browsers play no sound before the first key or click.
      if (error.name === "NotAllowedError") this.isBlocked = true;
      else if (error.name !== "AbortError") throw error;
    }
  }

  togglePlayback() {
    if (this.media.paused) this.play();
    else this.media.pause();
  }

  multiplySpeed(factor) {
    this.speed = this.media.playbackRate = clamp(this.media.playbackRate * factor, ...SPEED_RANGE);
  }

  moveBound(name, time) {
    const { start, end } = this.bounds;
    this.bounds[name] = name === "start" ? Math.min(time, end) : Math.max(time, start);
    this.positionElement(select("#bounds"), this.bounds.start, this.bounds.end);
  }

  drawAddedEvents(events) {
    const visibleEvents = events.filter(({ start, end }) => end >= this.clip.start && start <= this.clip.end);
    const elements = visibleEvents.map((event) => {
      const element = document.createElement("div");
      element.className = "added-event";
      const button = element.appendChild(document.createElement("button"));
      button.textContent = `× ${event.label}`;
      button.title = "Remove this event";
      button.addEventListener("click", () => this.onRemove(event));
      this.positionElement(element, event.start, event.end);
      return element;
    });
    select("#added-events").replaceChildren(...elements);
  }

  drawTimeline() {
    const { start, end, band, spectrogramUrl } = this.clip;
    select("#sound").classList.toggle("silent", !band);
    select("#spectrogram").hidden = !band;
    select("#frequency-axis").replaceChildren();
    if (band) {
      select("#spectrogram").src = spectrogramUrl;
      const formatHz = (hz) => (band[1] > 2000 ? `${hz / 1000} kHz` : `${hz} Hz`);
      drawAxis(select("#frequency-axis"), "bottom", ...band, this.clip.kind === "audio" ? 8 : 4, formatHz);
    }
    drawAxis(select("#time-axis"), "left", start, end, 10, (seconds) => `${seconds} s`);
    this.positionElement(select("#bounds"), this.bounds.start, this.bounds.end);
  }

  positionElement(element, start, end) {
    const toPercent = (time) => 100 * clamp((time - this.clip.start) / (this.clip.end - this.clip.start), 0, 1);
    element.style.left = `${toPercent(start)}%`;
    element.style.width = `${toPercent(end) - toPercent(start)}%`;
  }

  drawFrame() {
    requestAnimationFrame(() => this.drawFrame());
    if (!this.clip) return;
    const time = this.clip.kind === "image" ? 0 : this.time;
    const speed = this.media.playbackRate;
    const status = this.isBlocked ? "Press Space to play" : speed === 1 ? "" : `Speed ×${speed}`;
    // Redrawing a paused clip would only use the battery.
    const state = JSON.stringify([this.clip.mediaUrl, time, status]);
    if (state === this.drawnState && this.clip === this.drawnClip) return;
    this.drawnState = state;
    this.drawnClip = this.clip;
    select("#playback").textContent = this.clip.kind === "image" ? "" : status;
    this.positionElement(select("#playhead"), time, time);
    const boxes = (this.clip.boxes ?? []).map((segment) => interpolateBox(segment, time)).filter(Boolean);
    const rectangles = boxes.map(([x1, y1, x2, y2]) => {
      const rectangle = document.createElementNS("http://www.w3.org/2000/svg", "rect");
      const attributes = { x: x1, y: y1, width: x2 - x1, height: y2 - y1 };
      for (const [name, value] of Object.entries(attributes)) rectangle.setAttribute(name, value);
      return rectangle;
    });
    select("#boxes").replaceChildren(...rectangles);
  }

  /** A drag moves a bound or selects an interval, and a click seeks. */
  startDrag(downEvent) {
    if (!this.clip || downEvent.button || downEvent.target.closest("button")) return;
    const clip = this.clip;
    const { left, width } = this.timeline.getBoundingClientRect();
    const toTime = (event) => {
      const time = clip.start + ((event.clientX - left) / width) * (clip.end - clip.start);
      return clamp(Number(time.toFixed(4)), clip.start, clip.end);
    };
    const getInterval = (event) => [toTime(downEvent), toTime(event)].sort((a, b) => a - b);
    const isDrag = (event) => Math.abs(event.clientX - downEvent.clientX) >= MIN_DRAG_PIXELS;
    const boundName = downEvent.target.dataset.bound;
    const selection = select("#selection");
    this.timeline.setPointerCapture(downEvent.pointerId);
    this.timeline.onpointermove = (event) => {
      if (clip !== this.clip) return;
      if (boundName) return this.moveBound(boundName, toTime(event));
      selection.hidden = !isDrag(event);
      this.positionElement(selection, ...getInterval(event));
    };
    this.timeline.onpointerup = async (event) => {
      this.timeline.onpointermove = this.timeline.onpointerup = null;
      if (!boundName && clip === this.clip) {
        if (isDrag(event)) await this.onSelect(...getInterval(event));
        else this.media.currentTime = toTime(event) - clip.start;
      }
      selection.hidden = true;
    };
  }
}
