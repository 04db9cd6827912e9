// Small things that every kernel uses.

DEVICE int least(int a, int b) { return a < b ? a : b; }
DEVICE int most(int a, int b) { return a > b ? a : b; }

// The value that thread `from` of this warp holds. Every thread of the warp must ask.
template <class T> DEVICE T shuffle(T own, int from) {
  if constexpr (sizeof(T) == 8) {
    u64 bits = bits_as<u64>(own);
    return bits_as<T>(shuffle_word(bits, from) | (u64)shuffle_word(bits >> 32, from) << 32);
  } else if constexpr (sizeof(T) == 4) {
    return bits_as<T>(shuffle_word(bits_as<u32>(own), from));
  } else {
    return (T)shuffle_word(own, from);
  }
}

// An array's element as it is stored.
template <class T, int PARTS> struct Item {
  typedef T Part;
  T part[PARTS];
};

// An element of each of the operands A.
template <class A> struct Element { typename A::Item item; };
template <class... A> struct Elements : Element<A>... {};
template <class A> DEVICE const typename A::Item& element(const Element<A>& one) { return one.item; }

template <class T> struct Is { static constexpr bool VOID = false; };
template <> struct Is<void> { static constexpr bool VOID = true; };

// Divides numbers below 2^31 by a multiplication, since a GPU has no instruction for it.
struct Divisor {
  u32 by, magic, shift;

  // Returns the remainder, and leaves the quotient in `number`.
  DEVICE u32 split(u32& number) const {
    u32 whole = number;
    number = (u64)whole * magic >> shift;
    return whole - number * by;
  }
};

// Which ways an element may move a result.
struct Moves { bool up, down; };

// Seen from its end, a stretch may lead to a higher result only if something in it falls.
DEVICE Moves backwards(Moves moves) { return {moves.down, moves.up}; }

// False for a NaN.
template <class T> DEVICE bool differ(T a, T b) { return a < b || a > b; }
