// Spends known times in three functions, and sleeps known times in two. After each round it prints
// the time and the totals that it has measured. With the argument `allocate` it never sleeps, and
// makes garbage and closures all the while. With `redefine` it defines the three anew in each
// round, and has their loop deoptimized.
const fs = require("fs");

const totals = {parse: 0, render: 0, compress: 0, awaitReply: 0, awaitDisk: 0};
const allocates = process.argv.includes("allocate");
const redefines = process.argv.includes("redefine");
const kept = [];

function schedulerSeconds() {
    const [running, waiting] = fs.readFileSync("/proc/thread-self/schedstat", "utf8").split(" ");
    return {running: running / 1e9, waiting: waiting / 1e9};
}

function count(shape) {
    for (let i = 0; i < 300000; i++) shape.sum = (shape.sum * 31 + i) | 0;
}

function litter() {
    for (let i = 0; i < 20000; i++) kept[(Math.random() * 50000) | 0] = {list: [i], text: `${i}`};
}

function burn(name, seconds) {
    const start = schedulerSeconds().running;
    const end = start + seconds * (0.5 + Math.random());
    const shape = redefines ? {[`field${Math.random()}`]: 0, sum: 0} : {sum: 0};
    while (schedulerSeconds().running < end) {
        const young = () => (allocates ? litter() : count(shape));
        young.call();
    }
    totals[name] += schedulerSeconds().running - start;
}

// It stands still while the thread waits for a CPU, which it may do between any two readings.
function ownClock() {
    for (;;) {
        const {waiting} = schedulerSeconds();
        const now = performance.now() / 1000;
        if (waiting === schedulerSeconds().waiting) return now - waiting;
    }
}

function rest(name, seconds) {
    const start = ownClock();
    const milliseconds = allocates ? 0 : 1000 * seconds * (0.5 + Math.random());
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
    totals[name] += ownClock() - start;
}

function define() {
    const budgets = [["parse", 0.05], ["render", 0.03], ["compress", 0.02]];
    return budgets.map(([name, time]) => eval(`(function ${name}() { burn("${name}", ${time}); })`));
}

function awaitReply() {
    rest("awaitReply", 0.06);
}

function awaitDisk() {
    rest("awaitDisk", 0.02);
}

function main() {
    for (let work = define(); ; work = redefines ? define() : work) {
        work[0]();
        awaitReply();
        work[1]();
        awaitDisk();
        work[2]();
        fs.writeSync(1, JSON.stringify([Date.now() / 1000, totals]) + "\n");
    }
}

main();
