// What a thread does with its own run of a line. It walks the run twice: for its total, and then,
// knowing the state before it, for the results. The elements stay in shared memory in between.
//
// `Scan` names the operands: Inputs, Outputs, LineInputs, LineOutputs and Checkpoints. In a round
// trip, each position also has `Passed`, what the outward scan hands to the other, in registers.

template <class Scan> struct Run {
  typedef typename Scan::Arguments Arguments;
  typedef typename Scan::Inputs::Items Inputs;
  typedef typename Scan::Passed Passed;

  const Arguments& args;
  const Tile& tile;
  Place place;
  bool has_line;
  int count;
  // Whether its last total came from a Loop.
  bool is_in_range = false;
  typename Scan::Inputs::Offsets from;
  typename Scan::Outputs::Offsets to;

  DEVICE Run(const Arguments& args, const Tile& tile, u32 line, int index) : args(args), tile(tile) {
    place.lane = args.teams.lanes.split(line);
    place.stack = line;
    place.axis = index * args.teams.run;
    has_line = place.stack < tile.extent[STACK] && place.lane < tile.extent[LANE];
    if constexpr (Scan::ALONE) count = tile.extent[AXIS];
    else count = has_line ? most(least(tile.extent[AXIS] - place.axis, args.teams.run), 0) : 0;
    from = Scan::Inputs::offsets(args, tile, place);
    to = Scan::Outputs::offsets(args, tile, place);
  }

  DEVICE Inputs read(int at) const { return Scan::Inputs::read(args, from, at); }

  template <class Op> DEVICE typename Op::State start(const Op& op) const {
    return has_line ? op.start(Scan::LineInputs::read_line(args, tile, place)) : op.identity();
  }

  // Whether it has the first element of the tile, in the order of a scan that goes DOWN or up.
  template <bool DOWN> DEVICE bool opens() const { return count && (DOWN ? place.axis + count == tile.extent[AXIS] : place.axis == 0); }

  // Stores the line outputs if this run ends the line.
  template <class Op> DEVICE void end(const Op& op, const typename Op::State& state) const {
    if constexpr (Scan::LineOutputs::COUNT > 0 && !Op::OUTWARD) {
      if (opens<!Op::REVERSE>() && tile.step == args.grid.steps - 1)
        Scan::LineOutputs::write_line(args, tile, place, op.end(state, Scan::LineInputs::read_line(args, tile, place)));
    }
  }

  template <class Op, class Results> DEVICE void put(int at, Passed& passed, const Results& results) const {
    if constexpr (Op::OUTWARD) passed = results;
    else Scan::Outputs::write(args, to, at, results);
  }

  // Calls step(inputs, passed, position, opens) in the order of the scan. CHUNK elements are read at
  // once, since the compiler would not move a read ahead of an earlier element's write. The first of
  // them `opens` the chunk. Only an UNROLLED walk can index registers, and only another one can leave
  // the last few `omitted`.
  template <bool REVERSE, int CHUNK, bool UNROLLED, class Step> DEVICE void walk(Passed* passed, Step step, int omitted = 0) const {
    Inputs inputs[CHUNK];
    if constexpr (UNROLLED) {
      // What follows the whole chunks always has the last registers, so only there is each step tested.
      constexpr int CHUNKS = (Scan::LONGEST_RUN + 1) / CHUNK - (Scan::LONGEST_RUN + 1 >= CHUNK), REST = Scan::LONGEST_RUN - CHUNKS * CHUNK;
      int whole = least((u32)count / CHUNK * CHUNK, CHUNKS * CHUNK);
      auto walk_rest = [&]() INLINED {
#pragma unroll
        for (int n = 0; n < REST; n++) {
          int k = REVERSE ? REST - 1 - n : n;
          if (whole + k < count) step(read(whole + k), passed[CHUNKS * CHUNK + k], whole + k, (k + REVERSE) % CHUNK == 0);
        }
      };
      if constexpr (REVERSE) walk_rest();
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; chunk++) {
        int first = (REVERSE ? CHUNKS - 1 - chunk : chunk) * CHUNK;
        if (first >= whole) continue;
#pragma unroll
        for (int k = 0; k < CHUNK; k++) inputs[k] = read(first + k);
#pragma unroll
        for (int n = 0; n < CHUNK; n++) {
          int k = REVERSE ? CHUNK - 1 - n : n;
          step(inputs[k], passed[first + k], first + k, n == 0);
        }
      }
      if constexpr (!REVERSE) walk_rest();
    } else {
      constexpr int WAY = REVERSE ? -1 : 1;
      int at = REVERSE ? count - 1 : 0, left = count - omitted;
      Passed none = {};
#pragma unroll 1
      for (; left >= CHUNK; left -= CHUNK, at += WAY * CHUNK) {
#pragma unroll
        for (int k = 0; k < CHUNK; k++) inputs[k] = read(at + WAY * k);
#pragma unroll
        for (int k = 0; k < CHUNK; k++) step(inputs[k], none, at + WAY * k, k == 0);
      }
      if constexpr (Scan::IS_HEAVY) {
#pragma unroll 1
        for (int k = 0; CHUNK > 1 && k < left; k++) step(read(at + WAY * k), none, at + WAY * k, k == 0);
      } else if (left) {
#pragma unroll
        for (int k = 0; k < CHUNK - 1; k++) inputs[k] = k < left ? read(at + WAY * k) : Inputs{};
#pragma unroll
        for (int k = 0; k < CHUNK - 1; k++)
          if (k < left) step(inputs[k], none, at + WAY * k, k == 0);
      }
    }
  }

  // The state after one more element. Each prefix joins `base` on its own, which is so rounded once
  // and not at every step. An operator that goes BY_CHUNKS moves the base up to each chunk, which
  // keeps the prefixes short. One that HAS_SPARE_DIGITS needs no prefixes.
  template <class Op> struct Prefixes {
    typename Op::State base, prefix, state;

    DEVICE Prefixes(const Op& op, const typename Op::State& before) : base(before), prefix(op.identity()), state(before) {}

    DEVICE void add(const Op& op, const Inputs& inputs, const Passed& other, bool opens) {
      if constexpr (Op::HAS_SPARE_DIGITS) {
        state = op.append(state, inputs, other);
      } else {
        if (Op::BY_CHUNKS && opens) base = state, prefix = op.lift(inputs, other);
        else prefix = op.append(prefix, inputs, other);
        state = op.combine(base, prefix);
      }
    }
  };

  template <int CHUNK, class Op> DEVICE typename Op::State fold(const Op& op, Passed* passed) const {
    constexpr bool BY_CHUNKS = Op::BY_CHUNKS && CHUNK > 1;
    auto base = op.identity(), prefix = base;
    walk<Op::REVERSE, CHUNK, Op::LIFTS_PASSED>(passed, [&](const Inputs& inputs, const Passed& other, int, bool opens) INLINED {
      if constexpr (BY_CHUNKS)
        if (opens) base = op.combine(base, prefix);
      prefix = BY_CHUNKS && opens ? op.lift(inputs, other) : op.append(prefix, inputs, other);
    });
    if constexpr (BY_CHUNKS) return op.combine(base, prefix);
    else return prefix;
  }

  // An operator may have a `Loop`: a cheaper form, which is right while its numbers stay in range.
  template <class Op> DEVICE typename Op::State total(const Op& op, Passed* passed) {
    if constexpr (Op::HAS_LOOP) {
      auto quick = fold<Scan::CHUNK>(op.loop(), passed);
      is_in_range = op.is_in_range(quick);
      return is_in_range ? op.from_loop(quick) : fold<1>(op, passed);
    } else {
      return fold<Scan::CHUNK>(op, passed);
    }
  }

  // One step after another, as a plain loop does.
  template <class Op> DEVICE typename Op::State step_through(const Op& op, typename Op::State state, Passed* passed) const {
    Checkpointer<Scan> checkpointer(args, tile, place);
    walk<Op::REVERSE, Scan::CHUNK, Scan::ROUND_TRIP>(passed, [&](const Inputs& inputs, Passed& other, int at, bool) INLINED {
      auto after = op.append(state, inputs, other);
      put<Op>(at, other, op.emit(state, after, inputs, other));
      checkpointer.note(op, Op::REVERSE ? after : state, at);
      state = after;
    });
    checkpointer.write(count);
    end(op, state);
    return state;
  }

  // The results, from the state before the run.
  template <class Op> DEVICE void join_prefixes(const Op& op, const typename Op::State& before, Passed* passed) const {
    Prefixes<Op> prefixes(op, before);
    walk<Op::REVERSE, Scan::CHUNK, Scan::ROUND_TRIP>(passed, [&](const Inputs& inputs, Passed& other, int at, bool opens) INLINED {
      auto previous = prefixes.state;
      prefixes.add(op, inputs, other, opens);
      put<Op>(at, other, op.emit(previous, prefixes.state, inputs, other));
    });
    end(op, prefixes.state);
  }

  // With results that follow one another from that of the state before the run.
  template <class Op> DEVICE void follow_from(const Op& op, const typename Op::State& before) const {
    Prefixes<Op> prefixes(op, before);
    auto level = op.level(before);
    walk<Op::REVERSE, Op::MONOTONE ? 1 : Scan::CHUNK, false>(nullptr, [&](const Inputs& inputs, Passed& none, int at, bool opens) INLINED {
      prefixes.add(op, inputs, none, opens);
      auto previous = level, own = op.level(prefixes.state);
      level = op.follow(previous, own, op.moves(inputs, own));
      put<Op>(at, none, op.emit_levels(previous, level, prefixes.state, inputs));
    });
    end(op, op.settled(prefixes.state, level));
  }

  // With results that follow one another from the carry's level to its last.
  template <class Op> DEVICE void write_in_order(const Op& op, Carry<Op> carry) const {
    // The last elements that may raise the result, and lower it.
    int last_rise = -1, last_fall = -1;
#pragma unroll 1
    for (int k = count - 1; k >= 0 && (last_rise < 0 || (Op::CAN_FALL && last_fall < 0)); k--) {
      Moves moves = op.moves(read(Op::REVERSE ? count - 1 - k : k), carry.last);
      if (moves.up) last_rise = most(last_rise, k);
      if (moves.down) last_fall = most(last_fall, k);
    }
    Prefixes<Op> prefixes(op, carry.state);
    auto& state = prefixes.state;
    constexpr int CHUNK = Op::MONOTONE ? 1 : Scan::CHUNK;
    int k = 0;
    // `later` are the moves of the elements after this one.
    auto advance = [&](const Inputs& inputs, int at, bool opens, Moves later) INLINED {
      Passed none = {};
      prefixes.add(op, inputs, none, opens);
      auto previous = carry.level;
      auto own = op.follow(carry.last, op.level(state), backwards(later));
      carry.level = op.follow(previous, own, op.moves(inputs, own));
      put<Op>(at, none, op.emit_levels(previous, carry.level, state, inputs));
      k++;
    };
    // Where nothing can fall, the elements before the last rise need no test of their place.
    walk<Op::REVERSE, CHUNK, false>(nullptr, [&](const Inputs& inputs, Passed&, int at, bool opens) INLINED {
      advance(inputs, at, opens, {!Op::CAN_FALL || k < last_rise, Op::CAN_FALL && k < last_fall});
    }, Op::CAN_FALL ? 0 : count - most(last_rise, 0));
#pragma unroll 1
    while (!Op::CAN_FALL && k < count) {
      int at = Op::REVERSE ? count - 1 - k : k;
      advance(read(at), at, k % CHUNK == 0, {false, false});
    }
    end(op, op.settled(state, carry.level));
  }
};
