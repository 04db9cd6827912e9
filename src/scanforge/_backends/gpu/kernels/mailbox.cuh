// States and carries that blocks hand to each other, through scratch memory that starts as zeros.
// `Op::encode` makes no word 0, so each word is its own ready flag and no fence is needed.

template <int N> DEVICE void publish(u64* slot, const u64 (&words)[N]) {
#pragma unroll
  for (int k = 0; k < N; k++) store_coherent(slot + k, words[k]);
}

// Every thread of the warp must call this.
template <int N> DEVICE void receive(const u64* slot, bool is_wanted, u64 (&words)[N]) {
  for (;;) {
    bool is_missing = false;
#pragma unroll
    for (int k = 0; k < N; k++) words[k] = is_wanted ? load_coherent(slot + k) : 1;
#pragma unroll
    for (int k = 0; k < N; k++) is_missing |= !words[k];
    if (NO_WAIT || !warp_must_wait(is_missing)) return;
    pause_waiting();
  }
}

// An array of states.
template <class Op> struct States {
  typedef typename Op::State State;
  typedef typename Op::Words Words;

  const Op& op;
  u64 address;

  DEVICE void put(u64 index, const State& state) const { publish(((Words*)address)[index].word, op.encode(state).word); }

  // The identity unless it is wanted.
  DEVICE State get(u64 index, bool is_wanted) const {
    Words words;
    receive(((Words*)address)[index].word, is_wanted, words.word);
    return is_wanted ? op.decode(words.word) : op.identity();
  }
};

template <class Op> struct Carries {
  struct Slot { u64 word[Op::WORDS + Op::LEVEL_WORDS]; };

  const Op& op;
  u64 address;

  DEVICE void put(u64 index, const Carry<Op>& carry) const {
    u64* slot = ((Slot*)address)[index].word;
    publish(slot, op.encode(carry.state).word);
    if constexpr (Op::ORDERED) publish(slot + Op::WORDS, typename Op::Clamps{op.args}.encode({carry.level, carry.last}).word);
  }

  // `other` unless it is wanted.
  DEVICE Carry<Op> get(u64 index, bool is_wanted, const Carry<Op>& other) const {
    Slot slot;
    receive(((Slot*)address)[index].word, is_wanted, slot.word);
    Carry<Op> carry = {op.decode(slot.word)};
    if constexpr (Op::ORDERED) {
      auto levels = typename Op::Clamps{op.args}.decode(slot.word + Op::WORDS);
      carry.level = levels.p0, carry.last = levels.p1;
    }
    return is_wanted ? carry : other;
  }
};
