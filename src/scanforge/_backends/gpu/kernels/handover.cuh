// The results of an operator that takes STEPS are a plain loop from each run's carry.
//
// A run whose carry is not sound starts where the loop of the run before it ends. To learn that, it
// takes all steps from the last sound run of its tile, or from what the previous tile hands over.

// Where the tile of this `step` leaves the state of a line's loop.
template <class Op, class Scan> DEVICE Slot handover_slot(const Run<Scan>& run, u32 step) {
  const Grid& grid = run.args.grid;
  u32 lanes = grid.extent[LANE];
  u64* first = (u64*)(run.args.words[Scan::SCRATCH] + run.args.chain.handovers);
  return {first + ((u64)run.tile.strip * (grid.steps - 1) + step) * Op::Handover::WORDS * lanes + run.place.lane, lanes};
}

// Every member must call this. `own` is from the run's carry, and counts unless it is `in_doubt`.
template <bool CHAINED, class Op, class Scan>
DEVICE auto start_in_order(const Op& op, const Run<Scan>& run, const Member& member, const typename Op::Loop::State& own, bool in_doubt) {
  typedef typename Op::Handover Handover;
  const Handover latest = {op.args};
  int first = run.place.axis + (Op::REVERSE ? run.count - 1 : 0);
  auto known = op.hand_over(own, run.count && !in_doubt ? first : -1);
  if constexpr (CHAINED) {
    bool waits = in_doubt && run.template opens<Op::REVERSE>();
    Request<1, Handover::WORDS> given(handover_slot<Op>(run, run.tile.step - waits), waits);
    given.await();
    if (waits) known = op.hand_over(op.take_over(latest.decode(given.words[0])), first);
  }
  known = member.scan<Op::REVERSE, false>(latest, known).through;
  auto state = op.take_over(known);
  int steps = in_doubt ? (Op::REVERSE ? op.place_of(known) - first : first - op.place_of(known)) : 0;
#pragma unroll 4
  for (; steps > 0; steps--) state = op.loop().append(state, run.read(Op::REVERSE ? run.count - 1 + steps : -steps), {});
  // Only now may results take the place of those inputs.
  member.sync();
  return state;
}

template <bool CHAINED, class Op, class Scan>
DEVICE void write_steps(const Op& op, const Run<Scan>& run, const Member& member, const typename Op::State& carry, typename Scan::Passed* passed) {
  bool starts_line = run.tile.step == 0 && run.template opens<Op::REVERSE>();
  // A carry may lack the range for an initial value.
  auto state = starts_line ? run.start(op.loop()) : op.to_loop(carry);
  bool in_doubt = run.count && !starts_line && !op.is_sound(carry);
  if (member.any(in_doubt)) state = start_in_order<CHAINED>(op, run, member, state, in_doubt);
  state = run.step_through(op.loop(), state, passed);
  // The next tile's carry has its own rounding, so this one cannot tell whether it is sound.
  if constexpr (CHAINED)
    if (run.template opens<!Op::REVERSE>() && run.tile.step + 1 < op.args.grid.steps)
      handover_slot<Op>(run, run.tile.step).publish(typename Op::Handover{op.args}.encode(op.hand_over(state, 0)).word);
}
