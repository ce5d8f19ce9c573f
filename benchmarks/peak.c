// Prints how many floating-point operations a second one core can do: nothing but multiply-adds
// on its widest vectors, with enough of them independent to hide their latency.
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#ifdef __aarch64__
#define CHAINS 24
#else
#define CHAINS 12
#endif
#define STEPS 20000000

typedef float Vector __attribute__((vector_size(4 * LANES)));

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static volatile Vector unknown = {0.5f};

__attribute__((noinline)) static void multiply_add(void) {
  Vector sums[CHAINS], a = unknown, b = unknown;
  for (int i = 0; i < CHAINS; i++) sums[i] = unknown;
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * a + b;
  }
  for (int i = 0; i < CHAINS; i++) unknown = sums[i];
}

int main(void) {
  double least = 1e9;
  for (int trial = 0; trial < 10; trial++) {
    unknown = (Vector){0.5f};
    double start = seconds();
    multiply_add();
    double taken = seconds() - start;
    if (taken < least) least = taken;
  }
  printf("%.0f\n", 2.0 * LANES * CHAINS * STEPS / least);
}
