// Folded stacks as a tree of frames, and the sums over it. Nothing here touches the page.

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {Frame | null} parent
 * @property {Map<string, Frame>} children in the order of their names
 * @property {number} now its weight, with that of its children
 * @property {number} before the same in the window before
 */

/**
 * @param {string} name
 * @param {Frame | null} parent
 * @returns {Frame}
 */
export function newFrame(name, parent) {
  return { name, parent, children: new Map(), now: 0, before: 0 };
}

/**
 * @param {Frame} root
 * @param {string} folded lines of `root;...;leaf WEIGHT`
 * @param {'now' | 'before'} window
 * @param {number} scale for each weight
 */
export function addStacks(root, folded, window, scale) {
  for (const line of folded.split('\n')) {
    const space = line.lastIndexOf(' ');
    if (space < 0) continue;
    const weight = Number(line.slice(space + 1)) * scale;
    let frame = root;
    frame[window] += weight;
    for (const name of line.slice(0, space).split(';')) {
      const child = frame.children.get(name) || newFrame(name, frame);
      frame.children.set(name, child);
      child[window] += weight;
      frame = child;
    }
  }
}

/**
 * The frames from the root down to this one.
 * @param {Frame} frame
 * @returns {Frame[]}
 */
export function pathTo(frame) {
  return frame.parent ? [...pathTo(frame.parent), frame] : [frame];
}

/**
 * The same place in another tree, or as close to it as that tree has weight.
 * @param {Frame} root
 * @param {Frame} frame
 */
export function counterpart(root, frame) {
  let found = root;
  for (const step of pathTo(frame).slice(1)) {
    const child = found.children.get(step.name);
    if (!child || child.now === 0) break;
    found = child;
  }
  return found;
}

/**
 * @param {Frame} frame
 * @param {string} search in lower case
 */
export function matches(frame, search) {
  return search !== '' && frame.parent !== null && frame.name.toLowerCase().includes(search);
}

/**
 * The weight of the stacks that have a match. Each counts once, however many of its frames match.
 * @param {Frame} frame
 * @param {string} search
 * @returns {number}
 */
export function matchedWeight(frame, search) {
  if (matches(frame, search)) return frame.now;
  let weight = 0;
  for (const child of frame.children.values()) weight += matchedWeight(child, search);
  return weight;
}

/**
 * By how much each function's weight has changed, the largest change first. This also has the
 * functions that are gone, for which the graph has no room.
 * @param {[string, number][]} now
 * @param {[string, number][]} before
 * @param {number} scale for each weight before
 * @returns {[string, number][]}
 */
export function changesByFunction(now, before, scale) {
  const changes = new Map(now);
  for (const [name, weight] of before) changes.set(name, (changes.get(name) || 0) - weight * scale);
  return [...changes].sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
}
