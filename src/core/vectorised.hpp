#pragma once

// Compiles a loop for each width of vector unit, and picks one when the program loads.
#ifdef __x86_64__
#define ACCELBENCH_VECTORISED \
  __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define ACCELBENCH_VECTORISED
#endif
