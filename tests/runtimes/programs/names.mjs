// Reaches `burn` through functions with each kind of name, while a worker runs and another waits.
import {execFileSync} from "node:child_process";
import {Worker, isMainThread, workerData} from "node:worker_threads";
import {deflateSync} from "node:zlib";

function burn() {
    deflateSync(Buffer.from(Array.from({length: 20000}, Math.random).join()));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
}

const tools = {};
tools.inferred = function () {
    [1].forEach(() => burn());
};
const größe = () => tools.inferred();
const 合計𠮷 = () => größe();
const locals = Array.from({length: 80}, (_, i) => `v${i}`);
const crowded = eval(`(function crowded() { let ${locals}; 合計𠮷(); return () => [${locals}]; })`);

class Cart {
    constructor() {
        this.total();
    }
    total() {
        crowded();
    }
}

async function serve() {
    await null;
    for (;;) new Cart();
}

function inWorker() {
    for (;;) burn();
}

function awaitChild() {
    execFileSync("sleep", ["1000"]);
}

if (isMainThread) {
    for (const job of ["work", "wait"]) new Worker(new URL(import.meta.url), {workerData: job});
    serve();
} else if (workerData === "work") {
    inWorker();
} else {
    awaitChild();
}
