// The schedules of a scan. A block fetches a tile into shared memory, its results take the place of
// its inputs there, and it sends them back. So each element is read once and written once.
//
//   SHORT     Whole lines fit a tile, often many of them.
//   CHAINED   A line has several tiles, which find their carries by a look-back.
//   IN_ORDER  The operator is not associative, and a thread takes its line from end to end.
//
// A round trip is two scans in opposite directions, of which the outward one feeds the other. On
// chained lines it takes two kernels. The first only SAVES the outward state before each run.

enum Schedule { SHORT, CHAINED, IN_ORDER };

// Of a thread's run.
template <class Scan, class Op>
DEVICE Carry<Op> carry_of(const Op& op, const Member& member, const Run<Scan>& run, const typename Op::State& total) {
  constexpr bool IS_CHAINED = Scan::SCHEDULE == CHAINED;
  auto folds = member.scan<Op::REVERSE, IS_CHAINED>(op, total, Op::OUTWARD && !IS_CHAINED ? OUTWARD_STATES : RUN_STATES);
  auto carry = Carry<Op>::starting(op, run.start(op));
  if constexpr (IS_CHAINED) {
    u64 scratch = op.args.words[Scan::SCRATCH];
    LookBack<Op, Scan::LOOKS, Scan::APART> look_back = {op, member, run.tile, scratch, (u32)run.place.lane, run.has_line};
    carry = look_back.carry(folds.whole, carry);
  }
  return spread<IS_CHAINED>(op, member, carry, total, folds);
}

template <class Scan> DEVICE auto outward_checkpoint(const Member& member, const Run<Scan>& run) {
  const typename Scan::Outward outward = {run.args};
  return outward.checkpoint(carry_of(outward, member, run, run.total(outward, nullptr)).state);
}

template <class Scan, class Checkpoint> DEVICE void scan_run(const Member& member, const Run<Scan>& run, const Checkpoint& outward) {
  typedef typename Scan::Operator Op;
  const Op op = {run.args};
  typename Scan::Passed passed[Scan::LONGEST_RUN];
  if constexpr (Scan::ROUND_TRIP) run.write(typename Scan::Outward{run.args}, outward, passed);
  auto total = run.total(op, passed);
  auto carry = carry_of(op, member, run, total);
  if constexpr (Scan::Outputs::COUNT == 0) {
    run.end(op, op.combine(carry.state, total));
  } else if constexpr (Op::ORDERED) {
    if (Op::MONOTONE && !differ(carry.level, op.level(carry.state)) && !differ(carry.last, op.level(op.combine(carry.state, total))))
      run.write(op, op.checkpoint(carry.state), passed);
    else
      run.write_in_order(op, carry);
  } else {
    run.write(op, op.checkpoint(carry.state), passed);
  }
}

template <class Scan> DEVICE void scan_short(const typename Scan::Arguments& args) {
  Tile tile(args.grid, blockIdx.x, false);
  Scan::Inputs::fetch(args, tile);
  Member member = Member::of(args.teams);
#pragma unroll 1
  for (int round = 0; round < args.teams.rounds; round++) {
    Run<Scan> run(args, tile, round * args.teams.count + member.team, member.run());
    if constexpr (Scan::ROUND_TRIP) scan_run(member, run, outward_checkpoint(member, run));
    else scan_run(member, run, 0);
  }
  Scan::Outputs::send(args, tile);
}

template <class Scan> DEVICE void scan_chained(const typename Scan::Arguments& args) {
  Tile tile(args.grid, draw_ticket(args.words[Scan::SCRATCH] + args.counter), Scan::Operator::REVERSE != Scan::SAVES);
  if (tile.strip >= args.grid.strips) return;
  Scan::Fetched::request(args, tile);
  Member member = Member::of(args.teams);
  Run<Scan> run(args, tile, member.team, member.run());
  if constexpr (Scan::ROUND_TRIP) {
    u64 outward_tile = (u64)tile.strip * args.grid.steps + (Scan::SAVES ? tile.step : args.grid.steps - 1 - tile.step);
    auto* saved = (typename Scan::Outward::Checkpoint*)(args.words[Scan::SCRATCH] + args.chain.checkpoints);
    saved += outward_tile * args.grid.threads + threadIdx.x;
    if constexpr (Scan::SAVES) {
      Scan::Fetched::await();
      *saved = outward_checkpoint(member, run);
    } else {
      auto checkpoint = *saved;
      Scan::Fetched::await();
      scan_run(member, run, checkpoint);
    }
  } else {
    Scan::Fetched::await();
    scan_run(member, run, 0);
  }
  if constexpr (!Scan::SAVES) Scan::Outputs::send(args, tile);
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

template <class Scan> DEVICE void scan(const typename Scan::Arguments& given) {
  const auto args = with_constants(given);
  if constexpr (Scan::SCHEDULE == SHORT) scan_short<Scan>(args);
  else if constexpr (Scan::SCHEDULE == CHAINED) scan_chained<Scan>(args);
  else scan_in_order<Scan>(args);
}
