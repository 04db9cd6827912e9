// How the tiles of a long line learn their carries, while they wait in shared memory.
//
// Tiles form spans. Each publishes its total, and one warp of its team scans the totals before it in
// its span. A span's last tile hands the carry on to the next span. The order of combination is
// fixed, so timing changes no bit.

// Mirrors `chains.py`.
struct Chain {
  // In bytes from the start of scratch memory.
  i64 counter, totals, carries, levels, checkpoints;
  Divisor span;
  u32 spans;
  // How many tickets ahead a block asks the L2 cache for a tile.
  u32 lead;
};

// A member takes LOOKS totals. With none, a span is a single tile. In a line of very many spans,
// rounding errors would pile up, so the recent ones are summed APART from the settled ones.
template <class Op, int LOOKS, bool APART> struct LookBack {
  typedef typename Op::State State;
  static constexpr int WORDS = Op::WORDS, CARRY_WORDS = (1 + APART) * WORDS;

  const Op& op;
  const Chain& chain;
  const Member member;
  const Line line;
  u32 step, span, place;
  bool has_successor;
  Request<1, CARRY_WORDS> given_state;
  Request<1, 1> given_level;

  DEVICE LookBack(const Op& op, const Member& member, const Line& line, u32 step)
      : op(op), chain(op.args.chain), member(member.in_warp()), line(line), step(step), span(step), place(chain.span.split(span)),
        has_successor(line.exists && step + 1 < op.args.grid.steps),
        given_state(carries().template request<1>(span, span > 0)),
        given_level(levels().template request<1>(span, Op::ORDERED && span > 0)) {}

  DEVICE auto totals() const { return line.mailbox<WORDS>(chain.totals, op.args.grid.steps); }
  DEVICE auto carries() const { return line.mailbox<CARRY_WORDS>(chain.carries, chain.spans); }
  DEVICE auto levels() const { return line.mailbox<1>(chain.levels, chain.spans); }

  // The state before this span. Spans wait for one another in turn, so if this thread `closes` one,
  // it first of all hands the state on, with the span's `total`.
  DEVICE State state_before(const State& start, bool closes, const State& total) {
    given_state.await();
    bool is_first = !span || !line.exists;
    State settled = is_first ? start : op.decode(given_state.words[0]), recent = op.identity();
    if constexpr (APART)
      if (!is_first) recent = op.decode(given_state.words[0] + WORDS);
    if (closes) {
      u64* slot = carries().slot(span + 1);
      State next = op.combine(APART ? recent : settled, total);
      if constexpr (APART) {
        bool settles = span % WARP == WARP - 1;
        publish(slot + WORDS, op.encode(settles ? op.identity() : next).word);
        next = settles ? op.combine(settled, next) : settled;
      }
      publish(slot, op.encode(next).word);
    }
    return APART ? op.combine(settled, recent) : settled;
  }

  // Likewise for the result before this tile and at its end, from the span's clamps until there.
  template <class Clamp> DEVICE void find_levels(Carry<Op>& carry, const State& start, bool closes, const Clamp& before, const Clamp& through) {
    const typename Op::Clamps clamps = {op.args};
    given_level.await();
    auto level = span && line.exists ? op.decode_level(given_level.words[0]) : op.level(start);
    carry.last = clamps.combine({level, level}, through).p0;
    if (closes) publish(levels().slot(span + 1), op.encode_level(carry.last).word);
    carry.level = clamps.combine({level, level}, before).p0;
  }

  // The tile's carry, from its total. Every member has both.
  DEVICE Carry<Op> carry(const State& total, const State& start) {
    if constexpr (LOOKS == 0) {
      bool closes = has_successor && member.index == 0;
      Carry<Op> carry = {state_before(start, closes, total)};
      if constexpr (Op::ORDERED)
        find_levels(carry, start, closes, typename Op::Clamps{op.args}.identity(), clamp_of(op.combine(carry.state, total), total));
      return carry;
    } else {
      bool is_last = place == chain.span.by - 1;
      if (has_successor && !is_last && member.index == 0) publish(totals().slot(step), op.encode(total).word);

      // This tile's own total takes its place among those before it, as it will for later tiles.
      int own = place - member.index * LOOKS;
      auto given = totals().template request<LOOKS>(step - own, own);
      given.await();
      State each[LOOKS], prefixes[LOOKS], local = op.identity();
#pragma unroll
      for (int n = 0; n < LOOKS; n++) {
        each[n] = n < own ? op.decode(given.words[n]) : n == own ? total : op.identity();
        prefixes[n] = n ? op.combine(prefixes[n - 1], each[n]) : each[n];
        if (n + 1 == own) local = prefixes[n];
      }
      auto folds = member.scan<false, false>(op, prefixes[LOOKS - 1]);
      bool closes = has_successor && is_last && member.index == member.width - 1;
      State first = op.combine(state_before(start, closes, folds.through), folds.earlier);
      Carry<Op> carry = {LOOKS > 1 ? op.combine(first, local) : first};

      int owner = place / LOOKS;
      if constexpr (Op::ORDERED) {
        const typename Op::Clamps clamps = {op.args};
        auto all = clamps.identity(), before = all, through = all;
#pragma unroll
        for (int n = 0; n < LOOKS; n++) {
          if (n == own) before = all;
          all = clamps.combine(all, clamp_of(op.combine(first, prefixes[n]), each[n]));
          if (n == own) through = all;
        }
        auto earlier = member.scan<false, false>(clamps, all).earlier;
        find_levels(carry, start, closes, clamps.combine(earlier, before), clamps.combine(earlier, through));
        carry.level = member.from(carry.level, owner), carry.last = member.from(carry.last, owner);
      }
      carry.state = member.from(op, carry.state, owner);
      return carry;
    }
  }

  // Of a tile with this total, after which the line has that state.
  DEVICE auto clamp_of(const State& after, const State& total) const {
    auto end = op.level(after);
    return op.clamp(end, op.moves(total, end));
  }
};
