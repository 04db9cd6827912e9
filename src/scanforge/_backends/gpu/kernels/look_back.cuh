// How the tiles of a long line learn the state before them, in one pass over memory.
//
// Tiles form groups, groups form larger groups, and so on. Each tile publishes its total and folds
// those before it in its group. A group's last tile does the same for the group, one level up, and
// then publishes the carry for the group that follows. The tree is fixed, so timing changes no bit,
// and it is shallow, so rounding errors do not pile up.
//
// A block draws its tile from a counter and waits only for tiles drawn earlier, so none can hang.
// States travel through zeroed scratch memory. `Op::encode` makes no word 0, so each is its own flag.

// Mirrors `scans.py`.
struct Tree {
  // Where each of a kernel's two scans has its slots, in bytes from the start of scratch memory.
  i64 slots[2];
  // A line has a carry for each group of tiles, then the totals of each level.
  u32 slots_per_line, group_bits;
};

// A member reads up to LOOKS slots at once.
template <class Op, int LOOKS> struct LookBack {
  typedef typename Op::State State;
  typedef typename Op::Words Words;

  const Op& op;
  const Member& member;
  Words* slots;
  u32 group_bits, tiles, tile;
  bool has_line;

  DEVICE void publish(u32 slot, const State& state) const {
    Words words = op.encode(state);
    if (!has_line || member.index) return;
#pragma unroll
    for (int k = 0; k < Op::WORDS; k++) store_coherent(slots[slot].word + k, words.word[k]);
  }

  // Waits for the first `count` of the N slots from `first`.
  template <int N> DEVICE void receive(u32 first, int count, Words (&words)[N]) const {
#pragma unroll
    for (int n = 0; n < N; n++)
#pragma unroll
      for (int k = 0; k < Op::WORDS; k++) words[n].word[k] = !has_line || n >= count;
    for (;;) {
      bool is_missing = false;
#pragma unroll
      for (int n = 0; n < N; n++)
#pragma unroll
        for (int k = 0; k < Op::WORDS; k++)
          if (!words[n].word[k]) words[n].word[k] = load_coherent(slots[first + n].word + k);
#pragma unroll
      for (int n = 0; n < N; n++)
#pragma unroll
        for (int k = 0; k < Op::WORDS; k++) is_missing |= !words[n].word[k];
      if (NO_WAIT || !warp_must_wait(is_missing)) return;
      pause_waiting();
    }
  }

  // The fold of `count` totals, in every member.
  DEVICE State fold(u32 first, int count) const {
    Words words[LOOKS];
    int own = member.index * LOOKS;
    receive(first + own, count - own, words);
    State state = own < count ? op.decode(words[0]) : op.identity();
#pragma unroll
    for (int n = 1; n < LOOKS; n++)
      if (own + n < count) state = op.combine(state, op.decode(words[n]));
    return member.from_last<false>(op, member.scan_warp<false>(op, state));
  }

  template <class Start> DEVICE State carry_of(u32 group, Start start) const {
    if (!group) return start();
    Words words[1];
    receive(group, 1, words);
    return op.decode(words[0]);
  }

  // The state before this tile, if it `receives`. Its total goes to later tiles, if it `contributes`.
  template <class Start> DEVICE State exchange(State total, bool contributes, bool receives, Start start) const {
    u32 last_place = (1 << group_bits) - 1, level_size = tiles, level_first = (tiles >> group_bits) + 1;
    u32 index = tile, shift = 0;
    contributes &= tile != tiles - 1;
    State within = op.identity();
#pragma unroll 1
    for (;; shift += group_bits) {
      u32 place = index & last_place;
      bool closes = contributes && place == last_place;
      if (contributes && !closes) publish(level_first + index, total);
      if (place && (receives || closes || shift)) {
        State earlier = fold(level_first + index - place, place);
        if (!shift) within = earlier;
        if (closes || shift) total = op.combine(earlier, total);
      }
      index >>= group_bits;
      if (!closes) break;
      level_first += level_size;
      level_size = (level_size >> group_bits) + 1;
    }
    if (shift) publish((tile >> group_bits) + 1, op.combine(carry_of(index << shift, start), total));
    return receives ? op.combine(carry_of(tile >> group_bits, start), within) : within;
  }
};
