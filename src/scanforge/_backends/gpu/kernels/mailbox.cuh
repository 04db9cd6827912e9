// What blocks hand to each other, through scratch memory that starts as zeros. `Op::encode` makes no
// word 0, so each word is its own ready flag and no fence is needed.
//
// A block draws a ticket from a counter and waits only for earlier tickets, so none can hang.

// Blocks need not start in the order of their numbers, but they draw tickets in the order of time.
DEVICE u32 draw_ticket(u64 counter) {
  u32* drawn = (u32*)shared_at(0);
  if (threadIdx.x == 0) *drawn = atomicAdd((u32*)counter, 1);
  __syncthreads();
  return *drawn;
}

// Where the words of a state lie. Each is next to the same word of the thread beside this one.
struct Slot {
  u64* first;
  u32 stride;

  DEVICE Slot after(int words) const { return {first + words * stride, stride}; }

  template <int N> DEVICE void publish(const u64 (&words)[N]) const {
#pragma unroll
    for (int k = 0; k < N; k++) store_coherent(first + k * stride, words[k]);
  }
};

// The first `count` of SLOTS slots of N words, from `slot` on. They are asked for at once, so that
// other work can hide the time until `await`.
template <int SLOTS, int N> struct Request {
  Slot slot;
  u64 words[SLOTS][N];

  DEVICE Request(Slot slot, int count) : slot(slot) {
#pragma unroll
    for (int n = 0; n < SLOTS; n++) {
#pragma unroll
      for (int k = 0; k < N; k++) words[n][k] = 1;
      if (n < count) read(n);
    }
  }

  DEVICE void read(int n) {
#pragma unroll
    for (int k = 0; k < N; k++) words[n][k] = load_coherent(slot.after(n * N + k).first);
  }

  DEVICE bool lacks(int n) const {
    bool is_missing = false;
#pragma unroll
    for (int k = 0; k < N; k++) is_missing |= !words[n][k];
    return is_missing;
  }

  // The whole warp must call this.
  DEVICE void await() {
    for (bool is_first = true;; is_first = false) {
      bool is_missing = false;
#pragma unroll
      for (int n = 0; n < SLOTS; n++) is_missing |= lacks(n);
      if (!warp_must_wait(is_missing)) return;
      if (!is_first) pause_waiting();
      // Many blocks may wait for one slot, so none is read again without need.
#pragma unroll
      for (int n = 0; n < SLOTS; n++)
        if (lacks(n)) read(n);
    }
  }
};
