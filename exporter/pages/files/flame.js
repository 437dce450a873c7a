// Draws each flame graph of a workload's page: callers above, callees below, and a button for each
// frame. Names only ever go into textContent and attributes.
import { addStacks, changesByFunction, counterpart, matchedWeight, matches, newFrame, pathTo } from './frames.js';
import { duration, find, loader } from './support.js';

/** @typedef {import('./frames.js').Frame} Frame */
/** @typedef {{from: number, until: number, samples: number, folded: string, functions: [string, number][]}} Stacks */
/** @typedef {{now: Stacks, before?: Stacks, is_young?: boolean, has_finding?: boolean}} Windows */
/** @typedef {{frame: Frame, depth: number, left: number, width: number, button: HTMLButtonElement}} Box */

const NARROWEST = 0.002; // of the graph's width; zooming shows the frames that are narrower
const NARROWEST_NAMED_PX = 28;
const LISTED_CHANGES = 5;
const DEFAULT_WINDOW = '1m';
const SHORTEST_COMPARED_SECONDS = 3;

/** @param {number} share */
function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

/** @param {Stacks} stacks */
function lengthOf(stacks) {
  return stacks.until - stacks.from;
}

/** @param {Stacks} stacks */
function timeOf(stacks) {
  return `the ${duration(lengthOf(stacks))} up to ${new Date(1000 * stacks.until).toISOString().slice(11, 19)} UTC`;
}

/** @param {Windows} windows */
function whyNotCompared(windows) {
  if (windows.is_young) return 'The workload is too young: it wasn\'t there in the time before.';
  if (windows.has_finding) return 'Nothing is retained from before the finding.';
  return 'Nothing is retained from before that; choose a shorter window.';
}

/**
 * A warm hue that stays with the name.
 * @param {string} name
 */
function hueOf(name) {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 1009;
  return 12 + (hash % 38);
}

class FlameGraph {
  /** @param {HTMLElement} section */
  constructor(section) {
    this.section = section;
    this.last = find(section, '[name=last]', HTMLSelectElement);
    this.compare = find(section, '[name=compare]', HTMLInputElement);
    this.search = find(section, '[name=search]', HTMLInputElement);
    this.reset = find(section, '[name=reset]', HTMLButtonElement);
    this.status = find(section, '.status', HTMLElement);
    this.graph = find(section, '.graph', HTMLElement);
    this.detail = find(section, '.detail', HTMLElement);
    this.changes = find(section, '.changes', HTMLElement);

    this.root = newFrame('all', null);
    this.zoomed = this.root;
    this.isCompared = false;
    this.summary = '';
    /** @type {Box[]} */
    this.boxes = [];
    this.ask = loader('text', (request) => this.take(JSON.parse(request.responseText)), (message) => this.fail(message));

    find(section, 'form', HTMLFormElement).addEventListener('submit', (event) => event.preventDefault());
    this.last.addEventListener('change', () => this.load());
    this.compare.addEventListener('change', () => this.load());
    this.search.addEventListener('input', () => this.draw());
    this.reset.addEventListener('click', () => this.zoom(this.root));
    // A snapshot has its stacks in it, and no address to keep anything in.
    this.isSnapshot = !section.querySelector('.pprof');
    if (this.isSnapshot) return;
    this.readAddress();
    for (const type of ['input', 'change']) section.addEventListener(type, () => this.writeAddress());
  }

  /** The controls are in the address, so that Back, a reload and a link show the same. */
  readAddress() {
    const address = new URLSearchParams(location.search);
    const sampler = this.section.dataset.sampler;
    this.last.value = address.get(`${sampler}.last`) || DEFAULT_WINDOW;
    if (!this.last.value) this.last.value = DEFAULT_WINDOW;
    this.compare.checked = address.has(`${sampler}.compare`);
    this.search.value = address.get(`${sampler}.search`) || '';
  }

  writeAddress() {
    const address = new URLSearchParams(location.search);
    const last = this.last.value === DEFAULT_WINDOW ? '' : this.last.value;
    for (const [name, value] of Object.entries({ last, compare: this.compare.checked ? '1' : '', search: this.search.value })) {
      if (value) address.set(`${this.section.dataset.sampler}.${name}`, value);
      else address.delete(`${this.section.dataset.sampler}.${name}`);
    }
    history.replaceState(null, '', `?${address}`);
  }

  load() {
    const embedded = this.section.querySelector(this.compare.checked ? 'data.compared' : 'data.plain');
    if (embedded instanceof HTMLDataElement) {
      this.take(JSON.parse(embedded.value));
    } else if (this.isSnapshot) {
      this.fail('The stacks were too large for a snapshot.');
    } else {
      this.status.textContent = 'Loading…';
      this.ask(`${this.section.dataset.stacks}&last=${this.last.value}${this.compare.checked ? '&compare=1' : ''}`);
    }
  }

  /** @param {string} message */
  fail(message) {
    this.take({ now: { from: 0, until: 0, samples: 0, folded: '', functions: [] } });
    this.summary = message;
    this.draw();
  }

  /** @param {Windows} windows */
  take(windows) {
    const { now, before } = windows;
    this.root = newFrame('all', null);
    addStacks(this.root, now.folded, 'now', 1);
    const total = now.samples > 0 ? `${this.amount(this.root.now)} from ${now.samples} samples` : 'No samples';
    this.summary = lengthOf(now) > 0 ? `${total} in ${timeOf(now)}.` : 'No stacks of that time are kept.';
    this.isCompared = false;
    this.changes.replaceChildren();
    if (before && lengthOf(before) < SHORTEST_COMPARED_SECONDS) {
      this.summary += ` ${whyNotCompared(windows)}`;
    } else if (before) {
      // The two may differ in length.
      const scale = lengthOf(now) / lengthOf(before);
      addStacks(this.root, before.folded, 'before', scale);
      this.isCompared = true;
      this.summary += ` At the rate of ${timeOf(before)}${windows.has_finding ? ', before the finding' : ''}, it would be ` +
        `${this.amount(this.root.before)}. Red frames grew, and blue ones shrank.`;
      this.listChanges(changesByFunction(now.functions, before.functions, scale));
    }
    const pprof = this.section.querySelector('.pprof');
    if (pprof instanceof HTMLAnchorElement) {
      pprof.href = `${this.section.dataset.pprof}&from=${now.from}&until=${now.until}`;
      pprof.hidden = lengthOf(now) <= 0;
    }
    this.zoomed = counterpart(this.root, this.zoomed);
    this.draw();
  }

  /** In lower case, and without the spaces that come with pasting. */
  searched() {
    return this.search.value.trim().toLowerCase();
  }

  /** @param {number} weight */
  amount(weight) {
    const unit = this.section.dataset.unit;
    if (unit === 'nanoseconds') return `${(weight / 1e9).toFixed(2)} s`;
    return `${Math.round(weight).toLocaleString('en')} ${unit === 'count' ? 'events' : unit}`;
  }

  /** @param {number} change */
  signedAmount(change) {
    return `${change < 0 ? '−' : '+'}${this.amount(Math.abs(change))}`;
  }

  /** @param {Frame} frame */
  describe(frame) {
    const change = this.isCompared ? `, ${this.signedAmount(frame.now - frame.before)}` : '';
    return `${frame.name}: ${this.amount(frame.now)}, ${percent(frame.now / this.root.now)}${change}`;
  }

  /** @param {[string, number][]} changes */
  listChanges(changes) {
    const noticeable = Math.max(this.root.now, this.root.before) / 100;
    for (const [name, change] of changes.slice(0, LISTED_CHANGES)) {
      if (Math.abs(change) < noticeable) break;
      const item = document.createElement('li');
      item.textContent = `${this.signedAmount(change)} in ${name}`;
      this.changes.append(item);
    }
  }

  /**
   * @param {Frame} frame
   * @param {CSSStyleDeclaration} style
   */
  colour(frame, style) {
    let hue = hueOf(frame.name);
    let saturation = 0.8;
    if (this.isCompared) {
      hue = frame.now > frame.before ? 4 : 215;
      saturation = Math.abs(frame.now - frame.before) / Math.max(frame.now, frame.before);
    }
    style.setProperty('--hue', String(hue));
    style.setProperty('--saturation', percent(saturation));
  }

  /**
   * `left` and `width` are shares of the graph's width.
   * @param {Frame} frame
   * @param {number} depth
   * @param {number} left
   * @param {number} width
   */
  addBox(frame, depth, left, width) {
    const button = document.createElement('button');
    const box = { frame, depth, left, width, button };
    button.textContent = frame.name;
    button.title = this.describe(frame);
    button.tabIndex = frame === this.zoomed ? 0 : -1;
    button.classList.toggle('match', matches(frame, this.searched()));
    button.style.left = `${100 * left}%`;
    button.style.width = `${100 * width}%`;
    button.style.setProperty('--depth', String(depth));
    this.colour(frame, button.style);
    button.onclick = () => this.zoom(frame);
    button.onkeydown = (event) => this.onKey(event, box);
    button.onfocus = button.onpointerenter = () => {
      this.detail.textContent = button.title;
    };
    this.boxes.push(box);
    return box;
  }

  /**
   * @param {Frame} frame
   * @param {number} depth
   * @param {number} left
   */
  addSubtree(frame, depth, left) {
    const width = frame.now / this.zoomed.now;
    if (width < NARROWEST) return;
    this.addBox(frame, depth, left, width);
    for (const child of frame.children.values()) {
      this.addSubtree(child, depth + 1, left);
      left += child.now / this.zoomed.now;
    }
  }

  draw() {
    this.boxes = [];
    if (this.root.now > 0) {
      const above = pathTo(this.zoomed).slice(0, -1);
      above.forEach((frame, depth) => this.addBox(frame, depth, 0, 1).button.classList.add('above'));
      this.addSubtree(this.zoomed, above.length, 0);
    }
    const buttons = document.createDocumentFragment();
    const pixels = this.graph.clientWidth;
    let rows = 0;
    for (const box of this.boxes) {
      box.button.classList.toggle('narrow', box.width * pixels < NARROWEST_NAMED_PX);
      buttons.append(box.button);
      rows = Math.max(rows, box.depth + 1);
    }
    this.graph.replaceChildren(buttons);
    this.graph.style.setProperty('--rows', String(rows));
    this.reset.disabled = this.zoomed === this.root;
    this.detail.textContent = '';

    const search = this.searched();
    const matched = search && this.root.now > 0 ? percent(matchedWeight(this.root, search) / this.root.now) : '';
    this.status.textContent = matched ? `${this.summary} The search matches ${matched}.` : this.summary;
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.draw();
    const box = this.boxes.find((each) => each.frame === frame);
    if (box) box.button.focus();
  }

  /**
   * Down leads to the widest callee.
   * @param {string} key
   * @param {Box} box
   * @returns {Box | undefined}
   */
  neighbour(key, box) {
    const row = this.boxes.filter((other) => other.depth === box.depth);
    if (key === 'ArrowLeft') return row[row.indexOf(box) - 1];
    if (key === 'ArrowRight') return row[row.indexOf(box) + 1];
    if (key === 'ArrowUp') return this.boxes.find((other) => other.frame === box.frame.parent);
    return this.boxes.filter((other) => other.frame.parent === box.frame).sort((a, b) => b.width - a.width)[0];
  }

  /**
   * @param {KeyboardEvent} event
   * @param {Box} box
   */
  onKey(event, box) {
    if (event.key === 'Escape') this.zoom(this.root);
    if (!event.key.startsWith('Arrow') || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = this.neighbour(event.key, box);
    if (!next) return;
    // The whole graph is one stop for the Tab key.
    for (const other of this.boxes) other.button.tabIndex = other === next ? 0 : -1;
    next.button.focus();
  }
}

for (const section of document.querySelectorAll('.flame')) {
  if (section instanceof HTMLElement) new FlameGraph(section).load();
}
