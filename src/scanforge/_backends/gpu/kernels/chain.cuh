// How the tiles of a long line learn their carries. The order of combination is fixed, so timing
// changes no bit.

// Mirrors `chains.py`.
struct Chain {
  // In bytes from the start of scratch memory.
  i64 counter, link_totals, span_carries, tile_totals, tile_carries, checkpoints;
  // A line has `links`, which are its tiles or else groups of them, and these form `spans`.
  Divisor span;
  u32 links, spans;
  // By how many tickets a tile's carry and its results lag behind its total.
  u32 tickets, carry_lag, result_lag;
  // How far in shared memory the images of the tile to total lie from those of the tile to scan.
  int second_tile;
};

// The line of a thread's team.
struct Line {
  u64 scratch;
  u32 lanes, strip, lane;
  bool exists;

  template <int N> DEVICE Mailbox<N> mailbox(i64 offset, u32 count) const { return {scratch + offset, count, lanes, strip, lane, exists}; }
};

// A link publishes its total, and its team scans the totals before it in its span. A span's last
// link hands the carry on to the next span.
//
// Only its members in one warp take part, with LOOKS totals each. With none, a span is a single link. In a line of very many spans,
// rounding errors would pile up, so recent ones are summed APART.
template <class Op, int LOOKS, bool APART> struct LookBack {
  typedef typename Op::State State;
  static constexpr int WORDS = Op::WORDS, CARRY_WORDS = WORDS + Op::LEVEL_WORDS;

  const Op& op;
  const Chain& chain;
  const Member member;
  Line line;
  u32 link, span, place;
  Request<1, CARRY_WORDS + APART * WORDS> request;

  DEVICE LookBack(const Op& op, const Member& member, const Line& line, u32 link)
      : op(op), chain(op.args.chain), member(member.in_warp()), line(line), link(link), span(link), place(chain.span.split(span)),
        request(carries().template request<1>(span, span > 0)) {}

  DEVICE auto carries() const { return line.mailbox<CARRY_WORDS + APART * WORDS>(chain.span_carries, chain.spans); }

  // What stands before a span. Its state is that of the `settled` spans and then the `recent` ones.
  struct Before { Carry<Op> carry; State settled, recent; };

  DEVICE Before before(const Carry<Op>& start) {
    request.await();
    if (!line.exists || !span) return {start, start.state, op.identity()};
    Before before = {decode_carry(op, request.words[0])};
    if constexpr (APART) {
      before.settled = before.carry.state;
      before.recent = op.decode(request.words[0] + CARRY_WORDS);
      before.carry.state = op.combine(before.settled, before.recent);
    }
    return before;
  }

  DEVICE void hand_on(const Before& before, const State& total, typename Op::Level level) const {
    u64* slot = carries().slot(span + 1);
    State state = op.combine(APART ? before.recent : before.carry.state, total);
    if constexpr (APART) {
      bool settles = span % WARP == WARP - 1;
      publish(slot + CARRY_WORDS, op.encode(settles ? op.identity() : state).word);
      state = settles ? op.combine(before.settled, state) : before.settled;
    }
    publish_carry(op, slot, {state, level, level});
  }

  // The link's carry, from its total. Every member has both.
  DEVICE Carry<Op> carry(const State& total, const Carry<Op>& start) {
    bool has_successor = line.exists && link + 1 < chain.links;
    if constexpr (LOOKS == 0) {
      Before earlier = before(start);
      Carry<Op> carry = earlier.carry.over(op, total);
      if (has_successor && member.run() == 0) hand_on(earlier, total, carry.last);
      return carry;
    } else {
      auto mailbox = line.mailbox<WORDS>(chain.link_totals, chain.links);
      bool closes = place == chain.span.by - 1;
      if (has_successor && !closes && member.run() == 0) publish(mailbox.slot(link), op.encode(total).word);

      // This link's own total takes its place among those before it, as it will for later links.
      int own = place - member.run() * LOOKS;
      auto given = mailbox.template request<LOOKS>(link - own, own);
      given.await();
      State totals[LOOKS], prefixes[LOOKS];
#pragma unroll
      for (int n = 0; n < LOOKS; n++) {
        totals[n] = n < own ? op.decode(given.words[n]) : n == own ? total : op.identity();
        prefixes[n] = n ? op.combine(prefixes[n - 1], totals[n]) : totals[n];
      }
      State first = member.scan<false, false>(op, prefixes[LOOKS - 1]).earlier;
      Before earlier = before(start);
      State local = op.identity(), through = prefixes[0];
#pragma unroll
      for (int n = 1; n < LOOKS; n++)
        if (n == own) local = prefixes[n - 1], through = prefixes[n];
      Carry<Op> carry = {op.combine(earlier.carry.state, LOOKS > 1 ? op.combine(first, local) : first)};
      if constexpr (Op::ORDERED) {
        const typename Op::Clamps clamps = {op.args};
        auto all = clamps.identity(), until_own = all, with_own = all;
#pragma unroll
        for (int n = 0; n < LOOKS; n++) {
          auto end = op.level(op.combine(earlier.carry.state, op.combine(first, prefixes[n])));
          if (n == own) until_own = all;
          all = clamps.combine(all, op.clamp(end, op.moves(totals[n], end)));
          if (n == own) with_own = all;
        }
        auto level = clamps.combine({earlier.carry.level, earlier.carry.level}, member.scan<false, false>(clamps, all).earlier);
        carry.level = clamps.combine(level, until_own).p0;
        carry.last = clamps.combine(level, with_own).p0;
      }
      bool is_own = own >= 0 && own < LOOKS;
      if (is_own && closes && has_successor) hand_on(earlier, op.combine(first, through), carry.last);
      int owner = threadIdx.x - member.index + place / LOOKS;
      if constexpr (Op::ORDERED) return {op.shuffled(carry.state, owner), shuffle(carry.level, owner), shuffle(carry.last, owner)};
      else return {op.shuffled(carry.state, owner)};
    }
  }
};

// Turns the totals of a group of tiles into their carries.
template <int LOOKS, bool APART, class Op>
DEVICE void make_carries(const Op& op, const Member& member, const Line& line, u32 group, const Carry<Op>& start) {
  typedef typename Op::State State;
  const Grid& grid = op.args.grid;
  u32 offset = member.run() * LOOKS, first = group * grid.places.by + offset;
  int count = least(grid.places.by - offset, grid.steps - first);
  auto given = line.mailbox<Op::WORDS>(op.args.chain.tile_totals, grid.steps).template request<LOOKS>(first, count);
  LookBack<Op, LOOKS, APART> look_back(op, member, line, group);
  given.await();
  auto total = [&](int n) INLINED { return n < count ? op.decode(given.words[n]) : op.identity(); };
  State sum = total(0);
#pragma unroll
  for (int n = 1; n < LOOKS; n++) sum = op.combine(sum, total(n));
  auto folds = member.scan<false, true>(op, sum);
  Carry<Op> carry = spread<false, true>(op, member, look_back.carry(folds.whole, start), sum, folds);

  auto carries = line.mailbox<Op::WORDS + Op::LEVEL_WORDS>(op.args.chain.tile_carries, grid.steps);
  const auto last = carry.last;
#pragma unroll
  for (int n = 0; n < LOOKS; n++) {
    State after = op.combine(carry.state, total(n));
    if constexpr (Op::ORDERED) {
      Moves later = {};
#pragma unroll
      for (int k = n + 1; k < LOOKS; k++) later = either(later, op.moves(total(k), last));
      auto end = op.follow(last, op.level(after), backwards(later));
      carry.last = op.follow(carry.level, end, op.moves(total(n), end));
    }
    if (line.exists && n < count) publish_carry(op, carries.slot(first + n), carry);
    carry = {after, carry.last};
  }
}
