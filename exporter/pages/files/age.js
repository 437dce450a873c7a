// Keeps a notice in view while the page's figures are old. Their age counts from when they were
// asked for, on the browser's clock, so neither a slow answer nor a wrong date hides it.
import { duration, find } from './support.js';

const OLD_MS = 30000;

const notice = find(document, '#notice', HTMLElement);
const words = find(notice, 'span', HTMLElement);
const isPast = notice.classList.contains('past'); // then it is always in view, and says so
let askedMs = performance.timeOrigin;
let trouble = '';

function update() {
  if (isPast) {
    words.textContent = trouble;
    return;
  }
  const age = Date.now() - askedMs;
  notice.hidden = !trouble && age < OLD_MS;
  words.textContent = notice.hidden ? '' : `${trouble} These figures are ${duration(age / 1000)} old.`;
}

/** @param {number} timeMs when the figures that are now shown were asked for */
export function setFresh(timeMs) {
  askedMs = timeMs;
  trouble = '';
  update();
}

/** @param {string} message */
export function setTrouble(message) {
  trouble = message;
  update();
}

update();
setInterval(update, 1000);
addEventListener('pageshow', update);
document.addEventListener('visibilitychange', update);
