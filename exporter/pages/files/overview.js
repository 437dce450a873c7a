// Keeps the overview fresh, and searches and sorts in place. The exporter does the sorting and the
// searching; this only swaps in its answer.
import { setFresh, setTrouble } from './age.js';
import { find, loader } from './support.js';

const REFRESH_MS = 10000;
const TYPING_MS = 150;

const form = find(document, 'form', HTMLFormElement);
const isPast = find(form, '[name=at]', HTMLInputElement).value !== '';
let askedMs = Date.now();
let isAsking = false;
let isPressed = false;
/** @type {Document | null} */
let answer = null;

/** The query that the form stands for. */
function query() {
  const parameters = new URLSearchParams();
  for (const input of form.querySelectorAll('input')) {
    if (input.value) parameters.set(input.name, input.value);
  }
  return `?${parameters}`;
}

/** @param {Element} element */
function identity(element) {
  return element.id || `${element.closest('section, table')?.id} ${element.getAttribute('href')}`;
}

/** Keeps the keyboard's place, and what is unfolded. A click that is under way would be lost, so it waits. */
function show() {
  if (!answer || isPressed) return;
  const old = find(document, '#fresh', HTMLElement);
  const fresh = answer.getElementById('fresh');
  const stamp = answer.getElementById('stamp');
  answer = null;
  if (!fresh || !stamp) {
    setTrouble('The answer is not the exporter\'s.');
    return;
  }
  const focused = document.activeElement && old.contains(document.activeElement) && identity(document.activeElement);
  for (const details of fresh.querySelectorAll('details')) details.open = old.querySelector('details[open]') !== null;
  old.replaceWith(fresh);
  find(document, '#stamp', HTMLElement).replaceWith(stamp);
  for (const stop of fresh.querySelectorAll('a, summary')) {
    if (stop instanceof HTMLElement && identity(stop) === focused) stop.focus({ preventScroll: true });
  }
  setFresh(askedMs);
}

const load = loader('document', (request) => {
  isAsking = false;
  answer = request.responseXML;
  show();
}, (message) => {
  isAsking = false;
  setTrouble(message);
});

function ask() {
  askedMs = Date.now();
  isAsking = true;
  answer = null;
  load(query());
}

let typing = 0;
form.addEventListener('input', () => {
  history.replaceState(null, '', query());
  clearTimeout(typing);
  typing = setTimeout(ask, TYPING_MS);
});

// A heading's link has the search as it was when the table came.
document.addEventListener('click', (event) => {
  const heading = event.target instanceof Element && event.target.closest('thead a');
  if (!(heading instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const wanted = new URLSearchParams(heading.search);
  for (const name of ['sort', 'order']) find(form, `[name=${name}]`, HTMLInputElement).value = wanted.get(name) || '';
  history.replaceState(null, '', query());
  ask();
});

document.addEventListener('pointerdown', (event) => {
  isPressed = event.button === 0;
});
for (const type of ['pointerup', 'pointercancel']) {
  document.addEventListener(type, () => {
    isPressed = false;
    setTimeout(show);
  });
}

// Rows must not move under a pointer that is about to click, nor a selection vanish. A slow answer
// is waited for.
setInterval(() => {
  const isAimedAt = matchMedia('(hover: hover)').matches && document.querySelector('#fresh a:hover');
  const isDue = !isPast && !isAsking && Date.now() - askedMs >= REFRESH_MS;
  if (isDue && !document.hidden && !isAimedAt && !String(getSelection())) ask();
}, 500);
