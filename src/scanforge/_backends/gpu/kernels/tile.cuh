// A block's tile, and its operands. An operand's copy in shared memory is its image. Threads compute
// on images alone, so no bit of a result depends on where an array lies.
//
// Needs RANK, the number of dimensions outside the tile. The structs mirror those of `images.py`.

enum { STACK, AXIS, LANE };

struct Grid {
  i64 size[3];
  int extent[3];
  u32 threads;
  // A strip is the tiles that share their lines, one for each step along the axis.
  u32 strips, steps;
  // What a tile's number counts, fastest first: its strip within a bundle of strips, and its step.
  Divisor bundle, turns;
  // What a strip's number counts, fastest first.
  Divisor across, stacks, batch[RANK];
};

// Strides are in memory and pitches in the image, both in bytes.
struct View {
  i64 batch[RANK], stride[3];
  Loop outer, middle, inner;
  int pitch[3];
  // For rows: their pieces if they are aligned, and if not. Otherwise the inner and middle counts.
  Divisor divisors[2];
};

struct Tile {
  u32 batch[RANK];
  i64 origin[3];
  int extent[3];
  // Steps count in the order of the scan.
  u32 step, strip;

  DEVICE Tile(const Grid& grid, u32 number, bool reverse) {
    strip = grid.bundle.split(number);
    step = grid.turns.split(number);
    number = strip += number * grid.bundle.by;
    place(grid, AXIS, reverse ? grid.steps - 1 - step : step);
    place(grid, LANE, grid.across.split(number));
    place(grid, STACK, grid.stacks.split(number));
#pragma unroll
    for (int d = 0; d < RANK; d++) batch[d] = d < RANK - 1 ? grid.batch[d].split(number) : number;
  }

  DEVICE void place(const Grid& grid, int dim, u32 index) {
    origin[dim] = (u64)index * (u32)grid.extent[dim];
    i64 left = grid.size[dim] - origin[dim];
    extent[dim] = grid.extent[dim] > 1 && left < grid.extent[dim] ? left : grid.extent[dim];
  }

  DEVICE int count(const Loop& loop) const {
    return (loop.dims & 1 ? extent[0] : 1) * (loop.dims & 2 ? extent[1] : 1) * (loop.dims & 4 ? extent[2] : 1);
  }
};

// Within a tile.
struct Place { int stack, axis, lane; };

// A tile's elements form one stretch of memory, or several rows, or are taken one by one.
enum Motion { FLAT, ROWS, SCATTERED };

// Operand number WORD. A broadcast one is REREAD by other tiles. An output may take over the image of
// the input `Holder`.
template <class ItemType, int WORD, int VIEW, Motion MOTION, bool REREAD, class Holder>
struct Array {
  typedef ItemType Item;

  template <class Args> static DEVICE char* memory(const Args& args, const Tile& tile) {
    const View& view = args.views[VIEW];
    u64 address = args.words[WORD];
#pragma unroll
    for (int d = 0; d < RANK; d++) address += tile.batch[d] * view.batch[d];
#pragma unroll
    for (int d = 0; d < 3; d++) address += tile.origin[d] * view.stride[d];
    return (char*)address;
  }

  // An image starts as far past a multiple of 16 as its tile does, so pieces are aligned in both.
  template <class Args> static DEVICE int image(const Args& args, const Tile& tile) {
    if constexpr (Is<Holder>::VOID)
      return args.images[WORD] + (MOTION == SCATTERED ? 0 : (int)(u64)memory(args, tile) & 15);
    else
      return Holder::image(args, tile);
  }

  template <class Args> static DEVICE int offset(const Args& args, const Tile& tile, Place place) {
    const int* pitch = args.views[VIEW].pitch;
    return image(args, tile) + place.stack * pitch[STACK] + place.axis * pitch[AXIS] + place.lane * pitch[LANE];
  }

  // The element that lies `steps` along the axis from the one at `offset`.
  template <class Args> static DEVICE Item& at(const Args& args, int offset, int steps) {
    return *(Item*)shared_at(offset + steps * args.views[VIEW].pitch[AXIS]);
  }

  // For an operand with one element for each line, which has no image.
  template <class Args> static DEVICE Item& of_line(const Args& args, const Tile& tile, Place place) {
    const i64* stride = args.views[VIEW].stride;
    return *(Item*)(memory(args, tile) + place.stack * stride[STACK] + place.lane * stride[LANE]);
  }

  template <Way WAY, class Args> static DEVICE void move(const Args& args, const Tile& tile) {
    const View& view = args.views[VIEW];
    Mover<Item, WAY, REREAD> mover = {(int)args.grid.threads};
    char* first = memory(args, tile);
    int inner = tile.count(view.inner), middle = tile.count(view.middle);
    if constexpr (MOTION == FLAT) {
      mover.flat(first, image(args, tile), inner * sizeof(Item));
    } else if constexpr (MOTION == ROWS) {
      mover.rows(first, image(args, tile), middle, inner * sizeof(Item), view.middle, view.divisors);
    } else if constexpr (WAY != PREFETCH) {
      Loop loops[] = {view.inner, view.middle, view.outer};
      mover.scattered(first, image(args, tile), inner, middle, tile.count(view.outer), loops, view.divisors);
    }
  }
};

// Operands that are read, or written, together.
template <class... A> struct Arrays {
  typedef Elements<A...> Items;
  static constexpr int COUNT = sizeof...(A);

  // Where one element of each lies in shared memory.
  template <class One> struct Offset { int bytes; };
  struct Offsets : Offset<A>... {};

  template <Way WAY, class Args> static DEVICE void request(const Args& args, const Tile& tile) {
    (A::template move<WAY>(args, tile), ...);
  }
  static DEVICE void await() {
    await_copies();
    __syncthreads();
  }
  template <class Args> static DEVICE void fetch(const Args& args, const Tile& tile) {
    request<READ>(args, tile);
    await();
  }
  template <class Args> static DEVICE void send(const Args& args, const Tile& tile) {
    __syncthreads();
    (A::template move<WRITE>(args, tile), ...);
  }
  template <class Args> static DEVICE Offsets offsets(const Args& args, const Tile& tile, Place place) {
    return {{computed_once(A::offset(args, tile, place))}...};
  }
  template <class Args> static DEVICE Items read(const Args& args, const Offsets& from, int steps) {
    return {{A::at(args, ((const Offset<A>&)from).bytes, steps)}...};
  }
  template <class Args> static DEVICE void write(const Args& args, const Offsets& from, int steps, const Items& items) {
    ((A::at(args, ((const Offset<A>&)from).bytes, steps) = element<A>(items)), ...);
  }
  template <class Args> static DEVICE Items read_line(const Args& args, const Tile& tile, Place place) {
    return {{A::of_line(args, tile, place)}...};
  }
  template <class Args> static DEVICE void write_line(const Args& args, const Tile& tile, Place place, const Items& items) {
    ((A::of_line(args, tile, place) = element<A>(items)), ...);
  }
};
