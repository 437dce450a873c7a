// Tells the value of the bar that is nearest to a finger or the pointer, since a bar is too narrow
// to hit and a phone has no hover.
import { find } from './support.js';

for (const figure of document.querySelectorAll('figure')) {
  const drawing = find(figure, 'svg', SVGSVGElement);
  const output = find(figure, 'output', HTMLOutputElement);
  drawing.onpointerdown = drawing.onpointermove = (event) => {
    const bars = [...drawing.querySelectorAll('rect')];
    const bar = bars.find((each) => each.getBoundingClientRect().right >= event.clientX) || bars.pop();
    output.textContent = bar ? bar.textContent : '';
  };
}
