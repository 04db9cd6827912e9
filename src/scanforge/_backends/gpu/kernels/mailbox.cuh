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

template <int N> DEVICE void publish(u64* slot, const u64 (&words)[N]) {
#pragma unroll
  for (int k = 0; k < N; k++) store_coherent(slot + k, words[k]);
}

// The first `count` of some slots that lie `stride` words apart. They are asked for at once, so
// that other work can hide the time until `await`.
template <int SLOTS, int N> struct Request {
  const u64* first;
  u32 stride;
  int count;
  u64 words[SLOTS][N];

  DEVICE Request(const u64* first, u32 stride, int count) : first(first), stride(stride), count(count) {
#pragma unroll
    for (int n = 0; n < SLOTS; n++)
#pragma unroll
      for (int k = 0; k < N; k++) words[n][k] = n < count ? load_coherent(first + n * stride + k) : 1;
  }

  // The whole warp must call this.
  DEVICE void await() {
    for (bool is_first = true;; is_first = false) {
      bool is_missing = false;
#pragma unroll
      for (int n = 0; n < SLOTS; n++)
#pragma unroll
        for (int k = 0; k < N; k++) is_missing |= !words[n][k];
      if (NO_WAIT || !warp_must_wait(is_missing)) return;
      if (!is_first) pause_waiting();
      // Many blocks may wait for one slot, so none is read again without need.
#pragma unroll
      for (int n = 0; n < SLOTS; n++)
#pragma unroll
        for (int k = 0; k < N; k++)
          if (!words[n][k]) words[n][k] = load_coherent(first + n * stride + k);
    }
  }
};

// The slots of one line, `count` of them. Those of adjacent lines are adjacent.
template <int N> struct Mailbox {
  u64* first;
  u32 stride;
  bool exists;

  DEVICE Mailbox(u64 address, u32 count, u32 lanes, u32 strip, u32 lane, bool exists)
      : first((u64*)address + ((u64)strip * count * lanes + lane) * N), stride(lanes * N), exists(exists) {}

  DEVICE u64* slot(u32 index) const { return first + (u64)index * stride; }

  template <int SLOTS> DEVICE Request<SLOTS, N> request(u32 index, int count) const {
    return {slot(index), stride, exists ? count : 0};
  }
};

// The line of a thread's team.
struct Line {
  u64 scratch;
  u32 lanes, strip, lane;
  bool exists;

  template <int N> DEVICE Mailbox<N> mailbox(i64 offset, u32 count) const { return {scratch + offset, count, lanes, strip, lane, exists}; }
};
