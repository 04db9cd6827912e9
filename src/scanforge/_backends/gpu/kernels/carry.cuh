// What a stretch of a line needs from outside, and how a team hands that on to its parts.
//
// The results of an ORDERED operator follow one another, by the rule in `order.py`. For that, the
// results at a stretch's two ends are fixed from outside, and each stretch keeps between them.

template <class Op> struct Carry {
  typename Op::State state;
  // The result before the stretch, and the one that it must end on.
  typename Op::Level level, last;
};

// Which ways any of some elements may move a result.
struct AnyMove {
  typedef u32 State;
  DEVICE State identity() const { return 0; }
  DEVICE State combine(State a, State b) const { return a | b; }
  DEVICE State shuffled(State state, int from) const { return shuffle(state, from); }
};

// Each member's carry, from the team's. Only a PINNED team has an end to keep to.
template <bool PINNED, class Op>
DEVICE Carry<Op> spread(const Op& op, const Member& member, const Carry<Op>& outer, const typename Op::State& total, const Folds<Op>& folds) {
  Carry<Op> own = {op.combine(outer.state, folds.earlier)};
  if constexpr (Op::ORDERED) {
    own.last = op.level(op.combine(outer.state, folds.through));
    bool needs_following = true;
    if constexpr (Op::MONOTONE) {
      // The ends are in order as they are. Nearly always they also meet those given from outside.
      own.level = op.level(own.state);
      needs_following = differ(outer.level, op.level(outer.state));
      if constexpr (PINNED) needs_following |= differ(outer.last, op.level(op.combine(outer.state, folds.whole)));
      if (!member.any(needs_following)) return own;
    }
    auto end = own.last;
    Moves moves = op.moves(total, end);
    if constexpr (PINNED) {
      u32 later = member.scan<!Op::REVERSE, false>(AnyMove{}, moves.up | moves.down << 1, RUN_MOVES).earlier;
      end = op.follow(outer.last, end, backwards({bool(later & 1), bool(later & 2)}));
    }
    typename Op::Clamps clamps = {op.args};
    auto composed = member.scan<Op::REVERSE, false>(clamps, op.clamp(end, moves), RUN_CLAMPS);
    if (needs_following) {
      own.level = clamps.combine({outer.level, outer.level}, composed.earlier).p0;
      own.last = clamps.combine({outer.level, outer.level}, composed.through).p0;
    }
  }
  return own;
}
