// A program whose functions gcc -O2 copies and splits. Each is called 1,010 times.
#include <stdio.h>

volatile long sink;
volatile int is_needed = 1;

#define EIGHT_TIMES(step) step step step step step step step step

// The calls with a constant go to copied.constprop.0.
__attribute__((noinline)) void copied(long factor) {
    EIGHT_TIMES(sink += sink / factor;)
}

// Its check is inlined, and the rest becomes split.part.0.
void split(int condition) {
    if (__builtin_expect(!condition, 1))
        return;
    EIGHT_TIMES(sink += getchar(); sink ^= getchar(); sink -= getchar();)
}

int main(void) {
    void (*volatile call_copied)(long) = copied;
    void (*volatile call_split)(int) = split;
    for (int i = 0; i < 1000; i++) {
        copied(4);
        if (i % 2)
            split(is_needed);
        else
            split(2 * is_needed);
    }
    for (int i = 0; i < 10; i++) {
        call_copied(3);
        call_split(1);
    }
    return 0;
}
