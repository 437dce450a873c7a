// Runs each pair of functions once, and has the collector free it, so that later ones take its place.
// Half of them are freed at once, and the others last a while. outerN calls innerN and no other. It
// takes --expose-gc and --no-compilation-cache.
function burn(milliseconds) {
    for (const end = performance.now() + milliseconds; performance.now() < end;);
}

for (let n = 100000; ; n++) {
    new Function("burn", `function inner${n}() { burn(30); }
                          function outer${n}() { inner${n}(); }
                          outer${n}();`)(burn);
    if (n % 48 < 24) globalThis.gc();
}
