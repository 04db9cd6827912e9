// The schedules of a scan. A block fetches a tile into shared memory, its results take the place of
// its inputs there, and it sends them back.
//
//   SHORT     Whole lines fit a tile, often many of them.
//   CHAINED   A line has a few tiles. Each waits in shared memory while it looks back.
//   LAGGED    A line has many tiles, and such waits would leave the memory idle. So a block totals
//             one tile, may make the carries of an earlier group, and scans a still earlier tile,
//             which it finds in the L2 cache.
//   IN_ORDER  The operator is not associative, and a thread takes its line from end to end.
//
// A round trip is two scans in opposite directions, of which the outward one feeds the other. Lines
// of several tiles take two kernels for it. The first only SAVES the outward state before each run.

enum Schedule { SHORT, CHAINED, LAGGED, IN_ORDER };

template <class Scan> DEVICE Line line_of(const Run<Scan>& run) {
  return {run.args.words[Scan::SCRATCH], (u32)run.args.grid.extent[LANE], run.tile.strip, (u32)run.place.lane, run.has_line};
}

template <class Op, class Scan> DEVICE Carry<Op> start_of(const Op& op, const Run<Scan>& run) {
  return Carry<Op>::starting(op, run.start(op));
}

template <class Scan, class Op>
DEVICE void write_results(const Op& op, const Run<Scan>& run, const Carry<Op>& carry, const typename Op::State& total, typename Scan::Passed* passed) {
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
    typename Scan::Passed passed[Scan::LONGEST_RUN];
    auto carry_of = [&](auto op, const auto& total, Region region) INLINED {
      constexpr bool REVERSE = decltype(op)::REVERSE;
      return spread<REVERSE, false>(op, member, start_of(op, run), total, member.scan<REVERSE, false>(op, total, region));
    };
    if constexpr (Scan::ROUND_TRIP) {
      const typename Scan::Outward outward = {args};
      run.write(outward, outward.checkpoint(carry_of(outward, run.total(outward, passed), OUTWARD_STATES).state), passed);
    }
    const typename Scan::Operator op = {args};
    auto total = run.total(op, passed);
    write_results(op, run, carry_of(op, total, RUN_STATES), total, passed);
  }
  Scan::Outputs::send(args, tile);
}

// What the first kernel of a round trip saves for a thread of the second.
template <class Scan> DEVICE auto& saved_for(const Run<Scan>& run) {
  const Grid& grid = run.args.grid;
  u64 tile = (u64)run.tile.strip * grid.steps + (Scan::SAVES ? run.tile.step : grid.steps - 1 - run.tile.step);
  auto* saved = (typename Scan::Outward::Checkpoint*)(run.args.words[Scan::SCRATCH] + run.args.chain.checkpoints);
  return saved[tile * grid.threads + threadIdx.x];
}

// Calls `await` for the tile's inputs. In the second kernel of a round trip, then redoes the outward
// scan of the run, if what it passes is needed.
template <bool NEEDS_PASSED, class Scan, class Await> DEVICE void prepare(const Run<Scan>& run, typename Scan::Passed* passed, Await await) {
  if constexpr (Scan::ROUND_TRIP && !Scan::SAVES && NEEDS_PASSED) {
    auto checkpoint = saved_for(run);
    await();
    run.write(typename Scan::Outward{run.args}, checkpoint, passed);
  } else {
    await();
  }
}

// For a tile that has been requested, and whose carry is `carry_for(its total)`.
template <class Scan, class Op, class CarryFor>
DEVICE void scan_tile(const Op& op, const Member& member, const Run<Scan>& run, CarryFor carry_for) {
  typename Scan::Passed passed[Scan::LONGEST_RUN];
  prepare<true>(run, passed, []() INLINED { Scan::Inputs::await(); });
  auto total = run.total(op, passed);
  auto folds = member.scan<Op::REVERSE, Op::ORDERED || Scan::SCHEDULE == CHAINED>(op, total);
  Carry<Op> carry = spread<Op::REVERSE, true>(op, member, carry_for(folds.whole), total, folds);
  if constexpr (Scan::SAVES) {
    saved_for(run) = op.checkpoint(carry.state);
  } else {
    write_results(op, run, carry, total, passed);
    Scan::Outputs::send(run.args, run.tile);
  }
}

template <class Scan> DEVICE void scan_chained(const typename Scan::Arguments& args) {
  typedef typename Scan::Chained Op;
  const Op op = {args};
  u32 ticket = draw_ticket(args.words[Scan::SCRATCH] + args.chain.counter);
  Tile tile(args.grid, ticket, Op::REVERSE);
  if (tile.strip >= args.grid.strips) return;
  Scan::Fetched::template request<PREFETCH && PF_HINT ? LAST_READ : ONLY_READ>(args, tile);
  if constexpr (PREFETCH) {
    Tile ahead(args.grid, ticket + PREFETCH, Op::REVERSE);
    if (ahead.strip < args.grid.strips) Scan::Fetched::template request<AHEAD>(args, ahead);
  }
  Member member = Member::of(args.teams);
  Run<Scan> run(args, tile, member.team, member.run());
  Line line = line_of(run);
  line.exists &= member.warp == 0;
  LookBack<Op, Scan::LOOKS, Scan::APART> look_back(op, member, line, tile.step);
  scan_tile(op, member, run, [&](const typename Op::State& total) INLINED {
    Carry<Op> carry = {total};
    if (member.warp == 0) carry = look_back.carry(total, start_of(op, run));
    return member.told(carry, TILE_CARRY);
  });
}

template <class Scan> DEVICE void scan_lagged(const typename Scan::Arguments& args) {
  typedef typename Scan::Chained Op;
  const Op op = {args};
  const Grid& grid = args.grid;
  const Chain& chain = args.chain;
  u32 ticket = draw_ticket(args.words[Scan::SCRATCH] + chain.counter);
  Member member = Member::of(args.teams);
  // Before the first tile, a lagging ticket wraps around.
  auto has_strip = [&](u32 lag, const Tile& tile) INLINED { return ticket - lag < chain.tickets && tile.strip < grid.strips; };

  // Both tiles are asked for at once, so that the block waits for memory only once.
  Tile fresh(grid, ticket, Op::REVERSE), cached(grid, ticket - chain.result_lag, Op::REVERSE);
  fresh.shift = chain.second_tile;
  bool totals = has_strip(0, fresh) && fresh.step < grid.steps, writes = has_strip(chain.result_lag, cached) && cached.step < grid.steps;
  if (totals) Scan::Totalled::template request<FIRST_READ>(args, fresh, false);
  close_batch();
  if (writes) Scan::Fetched::template request<LAST_READ>(args, cached);
  close_batch();

  if (totals) {
    Run<Scan> run(args, fresh, member.team, member.run());
    typename Scan::Passed passed[Scan::LONGEST_RUN];
    prepare<Op::LIFTS_PASSED>(run, passed, []() INLINED { await_all_but_last_batch(), __syncthreads(); });
    auto total = member.scan<Op::REVERSE, false>(op, run.total(op, passed)).through;
    if (run.has_line && member.is_last<Op::REVERSE>())
      publish(line_of(run).template mailbox<Op::WORDS>(chain.tile_totals, grid.steps).slot(fresh.step), op.encode(total).word);
  }

  auto serve = [&]() INLINED {
  Tile last(grid, ticket - chain.carry_lag, false);
  u32 group = last.step;
  if (grid.places.split(group) == grid.places.by - 1 && has_strip(chain.carry_lag, last) && member.warp == 0) {
    Run<Scan> run(args, last, member.team, 0);
    make_carries<Scan::LOOKS, Scan::APART>(op, member.in_warp(), line_of(run), group, start_of(op, run));
  }
  };
  if (!SERVE_LAST) serve();

  if (writes) {
    Run<Scan> run(args, cached, member.team, member.run());
    auto request = line_of(run).template mailbox<Op::WORDS + Op::LEVEL_WORDS>(chain.tile_carries, grid.steps).template request<1>(cached.step, 1);
    scan_tile(op, member, run, [&](const typename Op::State&) INLINED {
      request.await();
      return decode_carry(op, request.words[0]);
    });
  }
  if (SERVE_LAST) serve();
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
  else if constexpr (Scan::SCHEDULE == LAGGED) scan_lagged<Scan>(args);
  else scan_in_order<Scan>(args);
}
