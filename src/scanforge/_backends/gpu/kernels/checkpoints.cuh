// A scan that steps through its runs can write its state at every `interval`-th boundary between
// elements. The round trip of its backward pass, whose runs have that length, resumes from those.

// For operands that count checkpoints along the axis.
DEVICE Tile at_checkpoint(Tile tile, u64 number) {
  tile.origin[AXIS] = number;
  return tile;
}

// Collects a run's checkpoints in registers: a selection at each step is cheaper than a branch.
template <class Scan, int MOST = Scan::CHECKPOINTS> struct Checkpointer {
  const typename Scan::Arguments& args;
  const Tile& tile;
  Place place;
  // The first one's number in its line, and its position in the run.
  u64 number;
  int first;
  typename Scan::Checkpoints::Items kept[MOST] = {};

  DEVICE Checkpointer(const typename Scan::Arguments& args, const Tile& tile, Place place) : args(args), tile(tile), place(place) {
    u64 position = tile.origin[AXIS] + place.axis;
    number = (position + args.interval - 1) / args.interval;
    first = number * args.interval - position;
  }

  // `state` is that between the run's elements `at` - 1 and `at`.
  template <class Op> DEVICE void note(const Op& op, const typename Op::State& state, int at) {
#pragma unroll
    for (int k = 0; k < MOST; k++)
      if (at == first + k * (int)args.interval) kept[k] = op.checkpoint(state);
  }

  DEVICE void write(int count) const {
#pragma unroll
    for (int k = 0; k < MOST; k++)
      if (first + k * (int)args.interval < count) Scan::Checkpoints::write_line(args, at_checkpoint(tile, number + k), place, kept[k]);
  }
};

template <class Scan> struct Checkpointer<Scan, 0> {
  DEVICE Checkpointer(const typename Scan::Arguments&, const Tile&, Place) {}
  template <class Op> DEVICE void note(const Op&, const typename Op::State&, int) {}
  DEVICE void write(int) const {}
};
