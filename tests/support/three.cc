// The three functions of profiled.c in C++, with its actions wait, spin=N and long_sleep=N.
#include <chrono>
#include <csignal>
#include <iostream>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

static double seconds_on(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) double work(bool sleeps, int ms) {
    clockid_t clock = sleeps ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID;
    double start = seconds_on(clock);
    if (sleeps)
        std::this_thread::sleep_for(std::chrono::milliseconds(ms));
    while (seconds_on(clock) - start < ms / 1e3)
        for (int i = 0; i < 200000; i++)
            __asm__ volatile("");
    return seconds_on(clock) - start;
}

// Its full name is longer than a frame's name may be.
template <class Map> struct Cache {
    double measured[3] = {};
    __attribute__((noipa)) void profiled_first(bool sleeps, int ms) { measured[0] += work(sleeps, ms); }
    __attribute__((noipa)) void profiled_second(bool sleeps, int ms) { measured[1] += work(sleeps, ms); }
    __attribute__((noipa)) void profiled_third(bool sleeps, int ms) { measured[2] += work(sleeps, ms); }
};

static Cache<std::unordered_map<std::string, std::vector<std::string>>> cache;

__attribute__((noipa)) static void profiled_all(bool sleeps, int rounds, int unit) {
    for (int i = 0; i < rounds; i++) {
        cache.profiled_first(sleeps, 3 * unit);
        cache.profiled_second(sleeps, 2 * unit);
        cache.profiled_third(sleeps, unit);
    }
}

int main(int argc, char **argv) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    for (std::string action : std::vector<std::string>(argv + 1, argv + argc)) {
        if (action == "wait") {
            int signal;
            std::cout << "waiting" << std::endl;
            sigwait(&signals, &signal);
        } else {
            bool sleeps = action[0] == 'l';
            profiled_all(sleeps, std::stoi(action.substr(action.find('=') + 1)), sleeps ? 100 : 5);
        }
    }
    std::cout << "measured " << cache.measured[0] << ' ' << cache.measured[1] << ' '
              << cache.measured[2] << std::endl;
}
