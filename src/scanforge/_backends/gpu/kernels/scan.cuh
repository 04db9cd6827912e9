// The schedules of a scan. A block fetches a tile into shared memory, where it stays until its
// results have taken its place, so every element is read once and written once.
//
//   scan_short     whole lines fit a tile, often many of them
//   scan_chained   a line spans many tiles, whose blocks find their carries by a look-back
//   scan_in_order  for an operator that is not associative: a thread takes its line from end to end
//
// A round trip is two scans in opposite directions, of which the outward one feeds the other.

// Of a tile in a look-back.
enum Role { CONTRIBUTES, RECEIVES, DOES_BOTH };

template <class Scan> struct Block {
  typedef typename Scan::Arguments Arguments;
  typedef typename Scan::Passed Passed;

  const Arguments& args;
  const Tile& tile;
  const Member& member;
  Run<Scan> run;

  DEVICE Block(const Arguments& args, const Tile& tile, const Member& member, int round = 0)
      : args(args), tile(tile), member(member), run(args, tile, round * args.teams.count + member.team, member.run()) {}

  // The state before this thread's run, in the kernel's scan number WHICH. `step` is the tile's.
  template <int WHICH, class Op, class Start>
  DEVICE typename Op::State before(const Op& op, const typename Op::State& total, u32 step, Role role, Start start) const {
    return member.before(op, total, args.teams.exchange[WHICH], [&](const typename Op::State& whole) INLINED {
      if constexpr (Scan::LOOKS && !NO_LOOK) {
        u64 line = (u64)tile.strip * args.grid.extent[LANE] + run.place.lane;
        auto* slots = (typename Op::Words*)(args.words[Scan::SCRATCH] + args.tree.slots[WHICH]);
        LookBack<Op, Scan::LOOKS> look_back = {
            op, member, slots + line * args.tree.slots_per_line, args.tree.group_bits, args.grid.steps.by, step, run.has_line};
        return look_back.exchange(whole, role != RECEIVES, role != CONTRIBUTES, start);
      } else {
        return start();
      }
    });
  }

  // A block that `only_totals` hands the outward scan's total to those that will need it.
  DEVICE void scan(bool only_totals = false) const {
    Passed passed[Scan::LONGEST_RUN];
    if constexpr (Scan::ROUND_TRIP) {
      typename Scan::Outward op = {args};
      u32 step = only_totals ? tile.step : args.grid.steps.by - 1 - tile.step;
      auto start = [&]() INLINED { return run.start(op); };
      auto state = before<1>(op, run.total(op, passed), step, only_totals ? CONTRIBUTES : RECEIVES, start);
      if (only_totals) return;
      run.write(op, state, passed);
    }
    typedef typename Scan::Operator Op;
    Op op = {args};
    auto total = run.total(op, passed);
    auto state = before<0>(op, total, tile.step, DOES_BOTH, [&]() INLINED { return run.start(op); });
    if constexpr (Scan::Outputs::COUNT == 0) {
      run.end(op, op.combine(state, total));
    } else if constexpr (Op::ORDERED) {
      // A second scan, of the runs' clamps, finds the result that stands before each run.
      auto last = op.level(op.combine(state, total));
      auto start = [&]() INLINED { return op.clamp_to(run.start(op)); };
      auto level = before<1>(typename Op::Clamps{args}, op.clamp(total, last), tile.step, DOES_BOTH, start).p0;
      auto own = op.level(state);
      if (Op::MONOTONE && !(level < own || level > own)) run.write(op, state, passed);
      else run.write_in_order(op, state, level, last);
    } else {
      run.write(op, state, passed);
    }
  }
};

template <class Scan> DEVICE void scan_short(const typename Scan::Arguments& args) {
  Tile tile(args.grid, blockIdx.x, false);
  Member member(args.teams);
  Scan::Inputs::fetch(args, tile);
#pragma unroll 1
  for (int round = 0; round < args.teams.rounds; round++) Block<Scan>(args, tile, member, round).scan();
  Scan::Outputs::send(args, tile);
}

// Blocks need not start in the order of their numbers, but they draw tickets in the order of time.
DEVICE u32 draw_ticket(u64 scratch) {
  if (NO_TICKET) return blockIdx.x;
  u32* drawn = (u32*)shared_at(0);
  if (threadIdx.x == 0) *drawn = atomicAdd((u32*)scratch, 1);
  __syncthreads();
  return *drawn;
}

template <class Scan> DEVICE void scan_chained(const typename Scan::Arguments& args) {
  u32 ticket = draw_ticket(args.words[Scan::SCRATCH]);
  bool only_totals = false;
  if constexpr (Scan::ROUND_TRIP) {
    // Each tile has two tickets. The outward ones lead by more than a line, and then the two kinds
    // take turns, so that short lines are still in the L2 cache for their second reading.
    u32 turn = ticket - args.lead;
    if (ticket < args.lead) only_totals = true;
    else if (turn >= 2 * (args.tiles - args.lead)) ticket -= args.tiles;
    else only_totals = turn % 2, ticket = turn / 2 + (only_totals ? args.lead : 0);
  }
  Tile tile(args.grid, ticket, Scan::Operator::REVERSE != only_totals);
  Scan::OutwardInputs::request(args, tile);
  if (!only_totals) Scan::OtherInputs::request(args, tile);
  await_copies();
  __syncthreads();
  Block<Scan>(args, tile, Member(args.teams)).scan(only_totals);
  if (!only_totals) Scan::Outputs::send(args, tile);
}

template <class Scan> DEVICE void scan_in_order(const typename Scan::Arguments& args) {
  typedef typename Scan::Operator Op;
  Op op = {args};
  const Grid& grid = args.grid;
  Tile tile(grid, blockIdx.x * grid.steps.by, Op::REVERSE);
  auto state = Run<Scan>(args, tile, threadIdx.x, 0).start(op);
#pragma unroll 1
  for (; tile.step < grid.steps.by; tile.step++) {
    tile.place(grid, AXIS, Op::REVERSE ? grid.steps.by - 1 - tile.step : tile.step);
    Scan::Inputs::fetch(args, tile);
    state = Run<Scan>(args, tile, threadIdx.x, 0).step_through(op, state, nullptr);
    Scan::Outputs::send(args, tile);
    __syncthreads();
  }
}
