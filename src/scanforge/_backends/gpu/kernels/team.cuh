// The threads that share a line within a tile are its team. Each holds one run of the line.
// A team's members are adjacent threads of one warp, or the same threads of several warps.
//
// An operator `Op` has a State, `identity`, `combine`, and `shuffled` to move a state in a warp.

// Mirrors `tiling.py`.
struct Teams {
  // A team has 2^width_bits threads in each of `warps` warps, and each takes `run` elements.
  int width_bits, run;
  Divisor warps, lanes;
  // How many teams the block has, and how many lines of the tile each takes in turn.
  int count, rounds;
  // Where in shared memory warps exchange states, for each of a kernel's two scans.
  int exchange[2];
};

struct Member {
  int width, warps;
  // Which of the block's teams, which of the team's warps, and which of its threads in that warp.
  int team, warp, index;

  DEVICE Member(const Teams& teams) : width(1 << teams.width_bits), warps(teams.warps.by) {
    u32 group = threadIdx.x / WARP, thread = threadIdx.x % WARP;
    warp = teams.warps.split(group);
    team = (group * WARP + thread) >> teams.width_bits;
    index = thread & (width - 1);
  }

  // Its place among the team's runs, in the order of memory.
  DEVICE int run() const { return warp * width + index; }

  // Among the members in this warp: the fold of the states up to and with its own.
  template <bool REVERSE, class Op> DEVICE typename Op::State scan_warp(const Op& op, typename Op::State state) const {
    int rank = REVERSE ? width - 1 - index : index;
#pragma unroll 1
    for (int distance = 1; distance < width; distance *= 2) {
      auto earlier = op.shuffled(state, threadIdx.x + (REVERSE ? distance : -distance));
      if (rank >= distance) state = op.combine(earlier, state);
    }
    return state;
  }

  template <bool REVERSE, class Op> DEVICE typename Op::State from_last(const Op& op, const typename Op::State& state) const {
    return op.shuffled(state, REVERSE ? threadIdx.x - index : threadIdx.x | (width - 1));
  }

  // The state before this member's run, given each run's total. The team's last warp calls
  // `carry_for(total of the tile)`, which returns the state before the tile.
  template <class Op, class Carry>
  DEVICE typename Op::State before(const Op& op, const typename Op::State& total, int exchange, Carry carry_for) const {
    typedef typename Op::State State;
    constexpr bool REVERSE = Op::REVERSE;
    int rank = REVERSE ? width - 1 - index : index, warp_rank = REVERSE ? warps - 1 - warp : warp;
    State* slots = (State*)shared_at(exchange) + team * (warps + 1);

    State through = scan_warp<REVERSE>(op, total), earlier = op.identity();
    if (warps > 1) {
      if (rank == width - 1) slots[warp_rank] = through;
      __syncthreads();
#pragma unroll 1
      for (int other = 0; other < warp_rank; other++) earlier = op.combine(earlier, slots[other]);
      through = op.combine(earlier, through);
    }
    State previous = op.shuffled(through, REVERSE ? threadIdx.x + 1 : threadIdx.x - 1);
    if (rank) earlier = previous;

    State carry = op.identity();
    if (warp_rank == warps - 1) carry = carry_for(from_last<REVERSE>(op, through));
    if (warps > 1) {
      if (warp_rank == warps - 1 && index == 0) slots[warps] = carry;
      __syncthreads();
      carry = slots[warps];
    }
    return op.combine(carry, earlier);
  }
};
