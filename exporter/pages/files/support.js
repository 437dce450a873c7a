// What the pages' scripts share.

/**
 * The element that the template promises.
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(parent, selector, type) {
  const element = parent.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page lacks ${selector}`);
  return element;
}

/** @param {number} seconds */
export function duration(seconds) {
  return seconds < 90 ? `${seconds.toFixed(0)} s` : `${(seconds / 60).toFixed(1)} min`;
}

/**
 * Makes a function that asks the exporter, and drops its previous request. It uses XMLHttpRequest,
 * since fetch refuses to work on a page whose address holds a password.
 * @param {'document' | 'text'} type
 * @param {(request: XMLHttpRequest) => void} onAnswer
 * @param {(message: string) => void} onFailure
 * @returns {(url: string) => void}
 */
export function loader(type, onAnswer, onFailure) {
  const request = new XMLHttpRequest();
  request.responseType = type;
  request.timeout = 30000;
  request.onload = () => {
    if (request.status === 200) onAnswer(request);
    else onFailure(`The exporter answers ${request.status}${type === 'text' ? `: ${request.responseText}` : '.'}`);
  };
  request.onerror = request.ontimeout = () => onFailure('The exporter doesn\'t answer.');
  return (url) => {
    request.open('GET', url);
    request.send();
  };
}
