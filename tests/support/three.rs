// The three functions of profiled.c in Rust, with its actions wait, spin=N and long_sleep=N.
use std::time::{Duration, Instant};

extern "C" {
    fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
    fn sigprocmask(how: i32, set: *const [u64; 16], old: *mut [u64; 16]) -> i32;
    fn sigwait(set: *const [u64; 16], signal: *mut i32) -> i32;
}

fn cpu_time() -> Duration {
    const THREAD_CLOCK: i32 = 3;
    let mut now = [0; 2];
    unsafe { clock_gettime(THREAD_CLOCK, &mut now) };
    Duration::new(now[0] as u64, now[1] as u32)
}

#[inline(always)]
fn work(sleeps: bool, length: Duration) -> Duration {
    if sleeps {
        let start = Instant::now();
        std::thread::sleep(length);
        return start.elapsed();
    }
    let start = cpu_time();
    while cpu_time() - start < length {
        for i in 0..200_000 {
            unsafe { std::ptr::read_volatile(&i) };
        }
    }
    cpu_time() - start
}

#[inline(never)]
fn profiled_first(sleeps: bool, unit: Duration) -> Duration {
    work(sleeps, 3 * unit)
}

#[inline(never)]
fn profiled_second(sleeps: bool, unit: Duration) -> Duration {
    work(sleeps, 2 * unit)
}

#[inline(never)]
fn profiled_third(sleeps: bool, unit: Duration) -> Duration {
    work(sleeps, unit)
}

#[inline(never)]
fn profiled_all(sleeps: bool, rounds: &str, unit_ms: u64, measured: &mut [f64; 3]) {
    let unit = Duration::from_millis(unit_ms);
    for _ in 0..rounds.parse().unwrap() {
        measured[0] += profiled_first(sleeps, unit).as_secs_f64();
        measured[1] += profiled_second(sleeps, unit).as_secs_f64();
        measured[2] += profiled_third(sleeps, unit).as_secs_f64();
    }
}

fn main() {
    const SIG_BLOCK: i32 = 0;
    const SIGUSR1: u32 = 10;
    let mut signals = [0; 16];
    signals[0] = 1 << (SIGUSR1 - 1);
    unsafe { sigprocmask(SIG_BLOCK, &signals, std::ptr::null_mut()) };
    let mut measured = [0.0; 3];
    for action in std::env::args().skip(1) {
        match action.split_once('=') {
            Some(("spin", rounds)) => profiled_all(false, rounds, 5, &mut measured),
            Some((_, rounds)) => profiled_all(true, rounds, 100, &mut measured),
            None => {
                println!("waiting");
                unsafe { sigwait(&signals, &mut 0) };
            }
        }
    }
    println!("measured {} {} {}", measured[0], measured[1], measured[2]);
}
