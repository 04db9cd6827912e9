// The schedules of a scan. A block fetches a tile into shared memory, its results take the place of
// its inputs there, and it sends them back.
//
//   SHORT     Whole lines fit a tile, often many of them.
//   CHAINED   A line has a few tiles. Each waits in shared memory for its carry.
//   LAGGED    A line has many tiles, and such waits would leave the memory idle. So a block totals
//             one tile, makes the carries of an earlier group, and scans a still earlier tile, which
//             it finds in the L2 cache.
//   IN_ORDER  The operator is not associative, and a thread takes its line from end to end.
//
// A round trip is two scans in opposite directions, of which the outward one feeds the other.

enum Schedule { SHORT, CHAINED, LAGGED, IN_ORDER };

// What a block does with a tile.
enum Job { OUTWARD_TOTAL, TOTAL, RESULTS };

template <class Scan, class Op> DEVICE Line<Op, typename Scan::Arguments> line_of(const Op& op, const Run<Scan>& run) {
  return {op, op.args, op.args.words[Scan::SCRATCH], run.tile.strip, (u32)run.place.lane, run.has_line};
}

// The carry of a thread's run, if it `receives`. If it `contributes`, the tile's total goes to the
// tiles after it. `step` is the tile's place in the order of this scan.
template <class Scan, class Op>
DEVICE Carry<Op> carry_of(const Op& op, const Member& member, const Run<Scan>& run, const typename Op::State& total, u32 step, bool contributes, bool receives) {
  constexpr bool PINNED = Scan::SCHEDULE != SHORT;
  auto folds = member.scan<Op::REVERSE, Op::ORDERED && PINNED>(op, total, Op::OUTWARD);
  Carry<Op> carry = {op.identity()};
  if constexpr (Scan::SCHEDULE == LAGGED) {
    auto line = line_of(op, run);
    if (receives) carry = line.carries().get(line.slot(step), run.has_line, carry);
    else if (run.has_line && member.is_last<Op::REVERSE>()) line.totals().put(line.slot(step), folds.through);
  } else {
    carry = Carry<Op>::starting(op, run.start(op));
    if constexpr (Scan::SCHEDULE == CHAINED)
      carry = line_of(op, run).fold(member, step, carry, Op::ORDERED ? folds.whole : folds.through, contributes, receives);
  }
  return receives ? spread<Op::REVERSE, PINNED>(op, member, carry, total, folds) : carry;
}

template <class Scan> DEVICE void work(const Member& member, const Run<Scan>& run, Job job) {
  typedef typename Scan::Operator Op;
  const Op op = {run.args};
  u32 step = run.tile.step;
  typename Scan::Passed passed[Scan::LONGEST_RUN];
  if constexpr (Scan::ROUND_TRIP) {
    if (job != TOTAL || Op::LIFTS_PASSED) {
      const typename Scan::Outward outward = {run.args};
      bool totals = job == OUTWARD_TOTAL;
      u32 own_step = totals ? step : run.args.grid.steps - 1 - step;
      auto carry = carry_of(outward, member, run, run.total(outward, passed), own_step, totals, !totals);
      if (totals) return;
      run.write(outward, carry.state, passed);
    }
  }
  auto total = run.total(op, passed);
  auto carry = carry_of(op, member, run, total, step, true, job == RESULTS);
  if (job != RESULTS) return;
  if constexpr (Scan::Outputs::COUNT == 0) {
    run.end(op, op.combine(carry.state, total));
  } else if constexpr (Op::ORDERED) {
    if (Op::MONOTONE && !differ(carry.level, op.level(carry.state)) && !differ(carry.last, op.level(op.combine(carry.state, total))))
      run.write(op, carry.state, passed);
    else
      run.write_in_order(op, carry);
  } else {
    run.write(op, carry.state, passed);
  }
}

template <class Scan> DEVICE void scan_short(const typename Scan::Arguments& args) {
  Tile tile(args.grid, blockIdx.x, false);
  Scan::Inputs::fetch(args, tile);
  Member member = Member::of(args.teams);
#pragma unroll 1
  for (int round = 0; round < args.teams.rounds; round++)
    work(member, Run<Scan>(args, tile, round * args.teams.count + member.team, member.run()), RESULTS);
  Scan::Outputs::send(args, tile);
}

// The tickets of a group share out its lines.
template <class Scan, class Op> DEVICE void make_carries(const Op& op, u32 ticket) {
  const auto& args = op.args;
  if (ticket >= args.chain.tickets) return;
  Tile tile(args.grid, ticket, false);
  u32 group = tile.step, places = args.grid.places.by, place = args.grid.places.split(group);
  if (tile.strip >= args.grid.strips) return;
#pragma unroll 1
  for (u32 lane = place + threadIdx.x / WARP * places; lane < tile.extent[LANE]; lane += blockDim.x / WARP * places) {
    Run<Scan> run(args, tile, lane, 0);
    line_of(op, run).make_carries(group, Carry<Op>::starting(op, run.start(op)));
  }
}

template <class Scan> DEVICE void scan_chained(const typename Scan::Arguments& args) {
  constexpr bool LAGS = Scan::SCHEDULE == LAGGED;
  const Chain& chain = args.chain;
  u32 drawn = draw_ticket(args.words[Scan::SCRATCH]);
#pragma unroll 1
  for (int job = Scan::ROUND_TRIP ? OUTWARD_TOTAL : LAGS ? TOTAL : RESULTS; job <= RESULTS; job += LAGS ? 1 : 2) {
    // Before the first tile, this wraps around.
    u32 ticket = job == OUTWARD_TOTAL ? drawn : drawn - chain.lead - (job == TOTAL ? 0 : chain.result_lag);
    Tile tile(args.grid, ticket, Scan::Operator::REVERSE != (job == OUTWARD_TOTAL));
    bool exists = ticket < chain.tickets && tile.strip < args.grid.strips && tile.step < args.grid.steps;
    if (exists) {
      Scan::OutwardInputs::request(args, tile, job != RESULTS);
      if (job != OUTWARD_TOTAL) Scan::OtherInputs::request(args, tile, job != RESULTS);
    }
    if constexpr (LAGS) {
      if (job == RESULTS) {
        if constexpr (Scan::ROUND_TRIP) make_carries<Scan>(typename Scan::Outward{args}, drawn - chain.carry_lag);
        make_carries<Scan>(typename Scan::Operator{args}, drawn - chain.lead - chain.carry_lag);
      }
    }
    if (!exists) continue;
    await_copies();
    __syncthreads();
    Member member = Member::of(args.teams);
    work(member, Run<Scan>(args, tile, member.team, member.run()), (Job)job);
    if (job == RESULTS) Scan::Outputs::send(args, tile);
    else __syncthreads();
  }
}

template <class Scan> DEVICE void scan_in_order(const typename Scan::Arguments& args) {
  typedef typename Scan::Operator Op;
  const Op op = {args};
  const Grid& grid = args.grid;
  Tile tile(grid, blockIdx.x, Op::REVERSE);
  auto state = Run<Scan>(args, tile, threadIdx.x, 0).start(op);
#pragma unroll 1
  for (; tile.step < grid.steps; tile.step++) {
    tile.place(grid, AXIS, Op::REVERSE ? grid.steps - 1 - tile.step : tile.step);
    Scan::Inputs::fetch(args, tile);
    state = Run<Scan>(args, tile, threadIdx.x, 0).step_through(op, state, nullptr);
    Scan::Outputs::send(args, tile);
    __syncthreads();
  }
}

template <class Scan> DEVICE void scan(const typename Scan::Arguments& args) {
  if constexpr (Scan::SCHEDULE == SHORT) scan_short<Scan>(args);
  else if constexpr (Scan::SCHEDULE == IN_ORDER) scan_in_order<Scan>(args);
  else scan_chained<Scan>(args);
}
