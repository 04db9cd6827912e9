// How the tiles of a long line learn their carries, while they wait in shared memory.
//
// Tiles form groups. Each publishes its total, and its team scans the totals before it in its group.
// A group's last tile hands the carry on to the next group. The order of combination is fixed, so
// timing changes no bit. A block draws a ticket from a counter and waits only for tiles with earlier
// tickets, so none can hang.
//
// States travel through scratch memory that starts as zeros. `Op::encode` makes no word 0, so each
// word is its own ready flag and no fence is needed.

// Mirrors `chains.py`.
struct Chain {
  // In bytes from the start of scratch memory.
  i64 totals, carries, checkpoints;
  Divisor group;
  u32 groups;
};

// Blocks need not start in the order of their numbers, but they draw tickets in the order of time.
DEVICE u32 draw_ticket(u64 counter) {
  if (NO_TICKET) return blockIdx.x;
  u32* drawn = (u32*)shared_at(0);
  if (threadIdx.x == 0) *drawn = atomicAdd((u32*)counter, 1);
  __syncthreads();
  return *drawn;
}

template <int N> DEVICE void publish(u64* slot, const u64 (&words)[N]) {
#pragma unroll
  for (int k = 0; k < N; k++) store_coherent(slot + k, words[k]);
}

// The first `count` of some slots that lie `stride` words apart. The whole warp must call this.
template <int SLOTS, int N> DEVICE void receive(const u64* first, u32 stride, int count, u64 (&words)[SLOTS][N]) {
  for (;;) {
#pragma unroll
    for (int n = 0; n < SLOTS; n++)
#pragma unroll
      for (int k = 0; k < N; k++) words[n][k] = n < count ? load_coherent(first + n * stride + k) : 1;
    bool is_missing = false;
#pragma unroll
    for (int n = 0; n < SLOTS; n++)
#pragma unroll
      for (int k = 0; k < N; k++) is_missing |= !words[n][k];
    if (NO_WAIT || !warp_must_wait(is_missing)) return;
    pause_waiting();
  }
}

// A member takes LOOKS totals of a group. With none, a group is a single tile. In a line of very
// many groups, rounding errors would pile up, so recent ones are summed APART.
template <class Op, int LOOKS, bool APART> struct LookBack {
  typedef typename Op::State State;
  static constexpr int WORDS = Op::WORDS, CARRY_WORDS = (1 + APART) * WORDS + Op::LEVEL_WORDS;

  const Op& op;
  const Member& member;
  const Tile& tile;
  u64 scratch;
  u32 lane;
  bool has_line;

  // The slots of adjacent lines are adjacent.
  DEVICE u64* slot(i64 offset, int words, u32 index, u32 count) const {
    return (u64*)(scratch + offset) + (((u64)tile.strip * count + index) * op.args.grid.extent[LANE] + lane) * words;
  }
  DEVICE u64* total_slot(u32 step) const { return slot(op.args.chain.totals, WORDS, step, op.args.grid.steps); }
  DEVICE u64* carry_slot(u32 group) const { return slot(op.args.chain.carries, CARRY_WORDS, group, op.args.chain.groups); }

  // What stands before a group. Its state is that of the `settled` groups and then the `recent` ones.
  struct Before { Carry<Op> carry; State settled, recent; };

  DEVICE Before before(u32 group, const Carry<Op>& start) const {
    u64 words[1][CARRY_WORDS];
    receive(carry_slot(group), 0, has_line && group, words);
    if (!has_line || !group) return {start, start.state, op.identity()};
    Before before = {{op.decode(words[0])}};
    if constexpr (Op::ORDERED) before.carry.level = typename Op::Clamps{op.args}.decode(words[0] + WORDS).p0;
    if constexpr (APART) {
      before.settled = before.carry.state;
      before.recent = op.decode(words[0] + WORDS + Op::LEVEL_WORDS);
      before.carry.state = op.combine(before.settled, before.recent);
    }
    return before;
  }

  DEVICE void hand_on(u32 group, const Before& before, const State& total, typename Op::Level level) const {
    u64* slot = carry_slot(group + 1);
    State state = op.combine(APART ? before.recent : before.carry.state, total);
    if constexpr (APART) {
      bool settles = group % WARP == WARP - 1;
      publish(slot + WORDS + Op::LEVEL_WORDS, op.encode(settles ? op.identity() : state).word);
      state = settles ? op.combine(before.settled, state) : before.settled;
    }
    publish(slot, op.encode(state).word);
    if constexpr (Op::ORDERED) publish(slot + WORDS, typename Op::Clamps{op.args}.encode({level, level}).word);
  }

  // The tile's carry, from its total. Every member has both.
  DEVICE Carry<Op> carry(const State& total, const Carry<Op>& start) const {
    bool has_successor = has_line && tile.step + 1 < op.args.grid.steps;
    if constexpr (LOOKS == 0) {
      Before earlier = before(tile.step, start);
      Carry<Op> carry = earlier.carry.over(op, total);
      if (has_successor && member.run() == 0) hand_on(tile.step, earlier, total, carry.last);
      return carry;
    } else {
      u32 group = tile.step, place = op.args.chain.group.split(group);
      bool closes = place == op.args.chain.group.by - 1;
      if (has_successor && !closes && member.run() == 0) publish(total_slot(tile.step), op.encode(total).word);

      // This tile's own total takes its place among those before it, as it will for later tiles.
      int own = place - member.run() * LOOKS;
      u64 words[LOOKS][WORDS];
      receive(total_slot(tile.step - own), op.args.grid.extent[LANE] * WORDS, has_line ? own : 0, words);
      State totals[LOOKS], prefixes[LOOKS];
#pragma unroll
      for (int n = 0; n < LOOKS; n++) {
        totals[n] = n < own ? op.decode(words[n]) : n == own ? total : op.identity();
        prefixes[n] = n ? op.combine(prefixes[n - 1], totals[n]) : totals[n];
      }
      State first = member.scan<false, false>(op, prefixes[LOOKS - 1], GROUP_STATES).earlier;
      Before earlier = before(group, start);
      State local = op.identity(), through = prefixes[0];
#pragma unroll
      for (int n = 1; n < LOOKS; n++)
        if (n == own) local = prefixes[n - 1], through = prefixes[n];
      Carry<Op> carry = {op.combine(earlier.carry.state, LOOKS > 1 ? op.combine(first, local) : first)};
      if constexpr (Op::ORDERED) {
        const typename Op::Clamps clamps = {op.args};
        auto all = clamps.identity(), until_own = all, with_own = all;
#pragma unroll
        for (int n = 0; n < LOOKS; n++) {
          auto end = op.level(op.combine(earlier.carry.state, op.combine(first, prefixes[n])));
          if (n == own) until_own = all;
          all = clamps.combine(all, op.clamp(end, op.moves(totals[n], end)));
          if (n == own) with_own = all;
        }
        auto level = clamps.combine({earlier.carry.level, earlier.carry.level}, member.scan<false, false>(clamps, all, GROUP_CLAMPS).earlier);
        carry.level = clamps.combine(level, until_own).p0;
        carry.last = clamps.combine(level, with_own).p0;
      }
      bool is_own = own >= 0 && own < LOOKS;
      if (is_own && closes && has_successor) hand_on(group, earlier, op.combine(first, through), carry.last);
      return member.told(carry, is_own, TILE_CARRY);
    }
  }
};
