// The schedules of a scan. A block fetches a tile into shared memory, its results take the place of
// its inputs there, and it sends them back.
//
//   SHORT     Whole lines fit a tile, often many of them.
//   CHAINED   A line has several tiles, which find their carries by a look-back.
//   IN_ORDER  The operator is not associative, and a thread takes its line from end to end.
//
// A round trip is two scans in opposite directions, of which the outward one feeds the other. On a line
// of several tiles it needs the outward state before each run. That is among its checkpoints, or else
// a first kernel SAVES it.

enum Schedule { SHORT, CHAINED, IN_ORDER };

template <class Scan, class Op>
DEVICE void write_results(const Op& op, const Run<Scan>& run, const Member& member, const Carry<Op>& carry, const typename Op::State& total, typename Scan::Passed* passed) {
  if constexpr (Op::STEPS) {
    write_steps<Scan::SCHEDULE == CHAINED>(op, run, member, carry.state, passed);
  } else if constexpr (Scan::Outputs::COUNT == 0) {
    run.end(op, op.combine(carry.state, total));
  } else if constexpr (Op::ORDERED) {
    if constexpr (Op::MONOTONE) {
      if (!differ(carry.level, op.level(carry.state)) && !differ(carry.last, op.level(op.combine(carry.state, total)))) {
        if constexpr (!Op::HAS_LOOP) return run.join_prefixes(op, carry.state, passed);
        else if (run.is_in_range) return run.join_prefixes(op.loop(), op.to_loop(carry.state), passed);
      }
    }
    run.write_in_order(op, carry);
  } else {
    run.join_prefixes(op, carry.state, passed);
  }
}

// A thread that has a whole line needs no carry but the line's start, and has no end to keep to.
template <class Scan, class Op> DEVICE void scan_alone(const Op& op, Run<Scan>& run, typename Scan::Passed* passed) {
  auto start = run.start(op);
  if constexpr (Op::STEPS) {
    run.step_through(op.loop(), run.start(op.loop()), passed);
  } else if constexpr (Scan::Outputs::COUNT == 0) {
    run.end(op, op.combine(start, run.total(op, passed)));
  } else if constexpr (!Op::ORDERED) {
    run.join_prefixes(op, start, passed);
  } else if constexpr (!Op::MONOTONE) {
    run.follow_from(op, start);
  } else if constexpr (Op::HAS_LOOP) {
    run.total(op, passed);
    if (run.is_in_range) run.join_prefixes(op.loop(), op.to_loop(start), passed);
    else run.follow_from(op, start);
  } else {
    run.join_prefixes(op, start, passed);
  }
}

template <class Scan> DEVICE void scan_short(const typename Scan::Arguments& given) {
  const auto args = with_constants(given);
  Tile tile(args.grid, blockIdx.x, false);
  Scan::Inputs::fetch(given, args, tile);
  Member member = Member::of(args.teams);
#pragma unroll 1
  for (int round = 0; round < args.teams.rounds; round++) {
    Run<Scan> run(args, tile, round * args.teams.count + member.team, member.run());
    typename Scan::Passed passed[Scan::LONGEST_RUN];
    if (Scan::ALONE && !run.has_line) continue;
    auto scan_line = [&](auto op, Region region) INLINED {
      typedef decltype(op) Op;
      if constexpr (Scan::ALONE) {
        scan_alone(op, run, passed);
      } else {
        auto total = run.total(op, passed);
        Carry<Op> start = {run.start(op)};
        if constexpr (Op::ORDERED) start.level = op.level(start.state);
        auto folds = member.scan<Op::REVERSE, false>(op, total, region);
        write_results(op, run, member, spread<false>(op, member, start, total, folds), total, passed);
      }
    };
    if constexpr (Scan::ROUND_TRIP) scan_line(typename Scan::Outward{args}, OUTWARD_STATES);
    scan_line(typename Scan::Operator{args}, RUN_STATES);
  }
  Scan::Outputs::send(given, args, tile);
}

// What the first kernel of a round trip saves for a thread of the second.
template <class Scan> DEVICE auto& saved_for(const Run<Scan>& run) {
  const Grid& grid = run.args.grid;
  u64 tile = (u64)run.tile.strip * grid.steps + (Scan::SAVES ? run.tile.step : grid.steps - 1 - run.tile.step);
  auto* saved = (typename Scan::Outward::State*)(run.args.words[Scan::SCRATCH] + run.args.chain.saved);
  return saved[tile * grid.threads + threadIdx.x];
}

// The state of the outward scan's loop before a run.
template <class Scan, class Op> DEVICE typename Op::Loop::State resumed(const Op& outward, const Run<Scan>& run, const Member& member) {
  const Grid& grid = run.args.grid;
  if (!run.count) return outward.loop().identity();
  // The upper end of a line has no checkpoint.
  if (Op::REVERSE && run.tile.origin[AXIS] + run.place.axis + run.count == grid.size[AXIS]) return run.start(outward.loop());
  u64 tile = Op::REVERSE ? run.tile.step : grid.steps - 1 - run.tile.step;
  u64 number = tile * member.width * member.warps + member.run() + Op::REVERSE;
  return outward.loop().resume(Scan::Checkpoints::read_line(run.args, at_checkpoint(run.tile, number), run.place));
}

template <class Scan> DEVICE void scan_chained(const typename Scan::Arguments& given) {
  const auto args = with_constants(given);
  typedef typename Scan::Chained Op;
  const Op op = {args};
  u64 scratch = args.words[Scan::SCRATCH];
  u32 ticket = draw_ticket(scratch + args.chain.counter);
  Tile tile(args.grid, ticket, Op::REVERSE);
  if (tile.strip >= args.grid.strips) return;
  Scan::Fetched::template request<READ>(given, args, tile);
  // A tile waits for the slowest read of all those before it, and reads from the cache vary less.
  if (args.chain.lead) {
    Tile ahead(args.grid, ticket + args.chain.lead, Op::REVERSE);
    if (ahead.strip < args.grid.strips) Scan::Fetched::template request<PREFETCH>(given, args, ahead);
  }
  Member member = Member::of(args.teams);
  Run<Scan> run(args, tile, member.team, member.run());
  LookBack<Op, Scan::LOOKS, Scan::BATCH, Scan::APART> look_back(op, member, scratch, tile, run.place.lane, run.has_line && member.warp == 0);

  typename Scan::Passed passed[Scan::LONGEST_RUN];
  if constexpr (Scan::ROUND_TRIP && Scan::Checkpoints::COUNT > 0) {
    const typename Scan::Outward outward = {args};
    auto before = resumed(outward, run, member);
    Scan::Inputs::await();
    run.step_through(outward.loop(), before, passed);
  } else if constexpr (Scan::ROUND_TRIP && !Scan::SAVES) {
    auto before = saved_for(run);
    Scan::Inputs::await();
    run.join_prefixes(typename Scan::Outward{args}, before, passed);
  } else {
    Scan::Inputs::await();
  }
  auto total = run.total(op, passed);
  auto folds = member.scan<Op::REVERSE, true>(op, total);
  Carry<Op> carry = {total};
  if (member.warp == 0) carry = look_back.carry(folds.whole, run.start(op));
  carry = spread<true>(op, member, member.told(carry, TILE_CARRY), total, folds);
  if constexpr (Scan::SAVES) {
    saved_for(run) = carry.state;
  } else {
    write_results(op, run, member, carry, total, passed);
    Scan::Outputs::send(given, args, tile);
  }
}

template <class Scan> DEVICE void scan_in_order(const typename Scan::Arguments& given) {
  const auto args = with_constants(given);
  typedef typename Scan::Operator Op;
  const Op op = {args};
  const Grid& grid = args.grid;
  Tile tile(grid, blockIdx.x, Op::REVERSE);
  auto state = Run<Scan>(args, tile, threadIdx.x, 0).start(op);
#pragma unroll 1
  for (; tile.step < grid.steps; tile.step++) {
    tile.place(grid, AXIS, Op::REVERSE ? grid.steps - 1 - tile.step : tile.step);
    Scan::Inputs::fetch(given, args, tile);
    state = Run<Scan>(args, tile, threadIdx.x, 0).step_through(op, state, nullptr);
    Scan::Outputs::send(given, args, tile);
    __syncthreads();
  }
}

template <class Scan> DEVICE void scan(const typename Scan::Arguments& given) {
  if constexpr (Scan::SCHEDULE == SHORT) scan_short<Scan>(given);
  else if constexpr (Scan::SCHEDULE == CHAINED) scan_chained<Scan>(given);
  else scan_in_order<Scan>(given);
}
