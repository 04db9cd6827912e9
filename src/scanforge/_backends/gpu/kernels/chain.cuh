// How the tiles of a long line learn their carries. Either way the order of combination is fixed,
// so timing changes no bit. A block draws a ticket from a counter and waits only for the work of
// earlier tickets, so none can hang.

// Where a scan's mailboxes are, in bytes from the start of scratch memory. Mirrors `chains.py`.
struct Mailboxes { i64 totals, carries, group_totals, era_carries, era_totals; };

struct Chain {
  // Of the scan itself, and of the outward one.
  Mailboxes mailboxes[2];
  u32 tickets, eras;
  // By how many tickets an outward total leads, and carries and results lag behind a tile's total.
  u32 lead, carry_lag, result_lag;
  u32 relays;
};

// One line of a strip. The slots of adjacent lines are adjacent.
template <class Op, class Args> struct Line {
  typedef typename Op::State State;

  const Op& op;
  const Args& args;
  u64 scratch;
  u32 strip, lane;
  bool exists;

  DEVICE const Mailboxes& offsets() const { return args.chain.mailboxes[Op::OUTWARD]; }
  DEVICE States<Op> totals() const { return {op, scratch + offsets().totals}; }
  DEVICE Carries<Op> carries() const { return {op, scratch + offsets().carries}; }
  DEVICE u64 slot(u32 index, u32 count) const { return ((u64)strip * count + index) * args.grid.extent[LANE] + lane; }
  DEVICE u64 slot(u32 step) const { return slot(step, args.grid.steps); }

  // A line of a few tiles is a left fold of their totals. If there are many lines, a tile's
  // predecessor is long done and `relays` the carry. If not, each tile repeats the fold, and none
  // waits for another's wait. The total is the team's last member's.
  DEVICE Carry<Op> fold(const Member& member, u32 step, Carry<Op> carry, const State& total, bool contributes, bool receives) const {
    bool publishes = contributes && exists && step + 1 < args.grid.steps && member.is_last<Op::REVERSE>();
    if (args.chain.relays) {
      carry = carries().get(slot(step), exists && step, carry);
    } else {
      if (publishes) totals().put(slot(step), total);
#pragma unroll 1
      for (u32 first = 0; receives && first < step; first += member.width) {
        State own = totals().get(slot(first + member.index), exists && first + member.index < step);
#pragma unroll 1
        for (int k = 0; k < least(member.width, step - first); k++) {
          State earlier = member.from(op, own, k);
          carry = carry.over(op, earlier).next(op, earlier);
        }
      }
    }
    carry = carry.over(op, total);
    if (args.chain.relays && publishes) carries().put(slot(step + 1), carry.next(op, total));
    return carry;
  }

  // In a longer line, up to 32 tiles are a group and 32 groups an era. A warp turns the totals of
  // one group into its tiles' carries.
  DEVICE void make_carries(u32 group, const Carry<Op>& start) const {
    Member member = Member::of_warp();
    u32 step = group * args.grid.places.by + member.index;
    bool has_tile = member.index < args.grid.places.by && step < args.grid.steps;
    State total = totals().get(slot(step), has_tile);
    auto folds = member.scan<false, true>(op, total, 0);
    Carry<Op> carry = spread<false, true>(op, member, carry_of(member, group, folds.whole, start), total, folds);
    if (has_tile) carries().put(slot(step), carry);
  }

  // Each group of an era repeats the same scan, as far as its own place. Only eras wait in a row.
  DEVICE Carry<Op> carry_of(const Member& member, u32 group, const State& own, const Carry<Op>& start) const {
    States<Op> group_totals = {op, scratch + offsets().group_totals}, era_totals = {op, scratch + offsets().era_totals};
    Carries<Op> era_carries = {op, scratch + offsets().era_carries};
    u32 groups = args.grid.groups.by, place = group % WARP, era = group / WARP;
    bool is_own = member.index == place;
    if (is_own) group_totals.put(slot(group, groups), own);
    State total = group_totals.get(slot(group - place + member.index, groups), member.index < place);
    if (is_own) total = own;
    auto folds = member.scan<false, false>(op, total, 0);

    // Recent eras are summed apart from the rest, or rounding errors would pile up along the line.
    u64 here = slot(era, args.chain.eras), next = slot(era + 1, args.chain.eras);
    Carry<Op> settled = era_carries.get(here, era, start), outer = settled;
    State recent = era_totals.get(here, era);
    outer.state = op.combine(settled.state, recent);
    Carry<Op> carry = spread<false, false>(op, member, outer, total, folds);
    if (is_own && place == WARP - 1) {
      recent = op.combine(recent, folds.through);
      if (era % WARP == WARP - 1) settled.state = op.combine(settled.state, recent), recent = op.identity();
      era_carries.put(next, {settled.state, carry.last, carry.last});
      era_totals.put(next, recent);
    }
    return {member.from(op, carry.state, place), shuffle(carry.level, place), shuffle(carry.last, place)};
  }
};

// Blocks need not start in the order of their numbers, but they draw tickets in the order of time.
DEVICE u32 draw_ticket(u64 scratch) {
  if (NO_TICKET) return blockIdx.x;
  u32* drawn = (u32*)shared_at(0);
  if (threadIdx.x == 0) *drawn = atomicAdd((u32*)scratch, 1);
  __syncthreads();
  return *drawn;
}
