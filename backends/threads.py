"""The C source that spreads a native kernel's tasks over the cores.

The caller works through the tasks itself and other threads only help, so it never waits for one
that has not started. OpenMP's barriers do, which costs half a millisecond a kernel on a busy
machine, and hangs after a fork.
"""

import os

SOURCE = """
#include <pthread.h>
#include <sched.h>

enum { PATIENCE = 400 };  // How often an idle helper looks for work before it sleeps.

static struct {
  // The unclaimed tasks: the first in the low half, and one past the last in the high half.
  uint64_t unclaimed __attribute__((aligned(64)));
  Task *task;
  char *const *blocks;
  int64_t finished __attribute__((aligned(64)));
  int busy, sleepers, started;
  pthread_mutex_t lock;
  pthread_cond_t wake;
} pool;
int helpers;

#define LOAD(x) __atomic_load_n(&pool.x, __ATOMIC_SEQ_CST)
#define STORE(x, value) __atomic_store_n(&pool.x, value, __ATOMIC_SEQ_CST)
#define ADD(x, value) __atomic_add_fetch(&pool.x, value, __ATOMIC_SEQ_CST)
#define HAS_WORK(range) ((uint32_t)(range) < (range) >> 32)

// The caller takes tasks from the front and helpers from the back, so data stays with its core.
static int work(int from_back) {
  int count = 0;
  for (uint64_t range = LOAD(unclaimed); HAS_WORK(range); range = LOAD(unclaimed)) {
    uint64_t rest = from_back ? range - (1ULL << 32) : range + 1;
    if (__sync_bool_compare_and_swap(&pool.unclaimed, range, rest)) {
      pool.task(pool.blocks, from_back ? rest >> 32 : (uint32_t)range);
      ADD(finished, 1), count++;
    }
  }
  return count;
}

static void *help(void *unused) {
  for (;;) {
    for (int idle = 0; idle < PATIENCE; idle++) {
      if (work(1)) idle = 0;
      sched_yield();
    }
    pthread_mutex_lock(&pool.lock);
    ADD(sleepers, 1);
    uint64_t range = LOAD(unclaimed);
    if (!HAS_WORK(range)) pthread_cond_wait(&pool.wake, &pool.lock);
    ADD(sleepers, -1);
    pthread_mutex_unlock(&pool.lock);
  }
}

static void forget_helpers(void) { __builtin_memset(&pool, 0, sizeof pool); }

static void start_helpers(void) {
  static int handles_forks;
  if (!handles_forks++) pthread_atfork(0, 0, forget_helpers);
  pthread_mutex_init(&pool.lock, 0);
  pthread_cond_init(&pool.wake, 0);
  pthread_t thread;
  for (int k = 0; k < helpers; k++)
    if (!pthread_create(&thread, 0, help, 0)) pthread_detach(thread);
  pool.started = 1;
}

void share_out(Task *task, char *const *blocks, int64_t count) {
  if (!__sync_bool_compare_and_swap(&pool.busy, 0, 1)) {
    for (int64_t k = 0; k < count; k++) task(blocks, k);
    return;
  }
  if (!pool.started) start_helpers();
  pool.task = task, pool.blocks = blocks, pool.finished = 0;
  STORE(unclaimed, (uint64_t)count << 32);
  if (LOAD(sleepers)) {
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.lock);
  }
  work(0);
  for (int tries = 0; LOAD(finished) < count; tries++)
    if (tries > 2000) sched_yield();
  STORE(busy, 0);
}
"""


def helper_count(cores: int) -> int:
    """Process pools set OMP_NUM_THREADS to keep their workers from crowding each other."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) if limit.isdigit() else cores) - 1
