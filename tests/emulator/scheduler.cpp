// Runs a GPU kernel on the host: one block at a time, with a fibre for each thread.
//
// A wavefront runs as far ahead of the others as barriers let it, which shows most missing ones.
// Races between blocks cannot show. Since all earlier blocks have ended, any wait is a hang.

// Its check would refuse a jump to another stack.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#include "kernel.h"

extern "C" {
Index threadIdx, blockIdx, blockDim;
Piece* shared_pieces;
}

namespace {

enum Stop { READY, SHUFFLE, BARRIER, ENDED, WAITING };
constexpr size_t STACK = 1 << 18;

struct Fibre {
  jmp_buf resume;
  Stop stop;
  unsigned word;
  int source;
};

Fibre fibres[1024];
unsigned started, wavefront_size;
jmp_buf scheduler;
void (*body)(const void*);
const void* arguments;

// Unlike swapcontext, these make no system call.
__attribute__((noinline)) void transfer(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

void stop(Stop reason) {
  fibres[threadIdx.x].stop = reason;
  transfer(fibres[threadIdx.x].resume, scheduler);
}

void serve() {
  for (;;) {
    stop(ENDED);
    body(arguments);
  }
}

__attribute__((noinline)) void start_fibre() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = malloc(STACK), .ss_flags = 0, .ss_size = STACK};
  makecontext(&context, serve, 0);
  threadIdx.x = started++;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Until none of its threads can go on without another wavefront.
const char* run_wavefront(Fibre* first, unsigned count) {
  for (bool moves = true; moves;) {
    for (Fibre* fibre = first; fibre < first + count; fibre++) {
      if (fibre->stop != READY) continue;
      threadIdx.x = fibre - fibres;
      transfer(scheduler, fibre->resume);
      if (fibre->stop == WAITING) return "a block waits for one that has not started";
    }
    unsigned words[64];
    moves = false;
    for (unsigned lane = 0; lane < count; lane++) {
      if (first[lane].stop != first[lane & -32].stop) return "the threads of a warp have parted";
      if (first[lane].stop == SHUFFLE) words[lane] = first[first[lane].source].word;
    }
    for (unsigned lane = 0; lane < count; lane++)
      if (first[lane].stop == SHUFFLE) first[lane].word = words[lane], first[lane].stop = READY, moves = true;
  }
  return nullptr;
}

const char* run_block() {
  unsigned threads = blockDim.x, waves = (threads + wavefront_size - 1) / wavefront_size;
  do {
    for (unsigned t = 0; t < threads; t++) fibres[t].stop = READY;
    for (unsigned k = 0; k < waves; k++) {
      unsigned first = (blockIdx.x % 2 ? waves - 1 - k : k) * wavefront_size, left = threads - first;
      if (auto error = run_wavefront(fibres + first, left < wavefront_size ? left : wavefront_size)) return error;
    }
    for (unsigned t = 0; t < threads; t++)
      if (fibres[t].stop != fibres[0].stop) return "some threads missed a barrier";
  } while (fibres[0].stop != ENDED);
  return nullptr;
}

}  // namespace

extern "C" {

void __syncthreads() { stop(BARRIER); }
int __syncthreads_or(int own) {
  static bool holds;
  holds |= own;
  stop(BARRIER);
  bool any = holds;
  stop(BARRIER);
  holds = false;
  stop(BARRIER);
  return any;
}
void pause_waiting() { stop(WAITING); }
int wavefront_lane() { return threadIdx.x % wavefront_size; }

unsigned read_from_wavefront(unsigned word, int lane) {
  Fibre& own = fibres[threadIdx.x];
  own.word = word, own.source = lane;
  stop(SHUFFLE);
  return own.word;
}

// Returns what went wrong, if anything.
const char* launch(void (*kernel)(const void*), const void* given, unsigned blocks, unsigned threads,
                   unsigned shared_bytes, unsigned wavefront) {
  while (started < threads) start_fibre();
  body = kernel, arguments = given, blockDim.x = threads, wavefront_size = wavefront;
  // Of its exact size, for AddressSanitizer.
  std::vector<char> shared(shared_bytes);
  shared_pieces = (Piece*)shared.data();
  // Backwards, since a GPU promises no order.
  for (blockIdx.x = blocks; blockIdx.x--;) {
    shared.assign(shared_bytes, '\xff');
    if (auto error = run_block()) return started = 0, error;
  }
  return nullptr;
}
}
