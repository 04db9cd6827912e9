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
  // The inner and middle counts. For rows, the first counts pieces.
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

// The operands' addresses, and where their images lie.
struct Locations {
  const u64* words;
  const int* images;
};

// Operand number WORD. A broadcast one is REREAD by other tiles. An output may take over the image of
// the input `Holder`. Operands that differ only in their locations share a loop, which compiles far
// sooner: the first of them MOVES so many, and the others none.
template <class ItemType, int WORD, int VIEW, Motion MOTION, bool REREAD, class Holder, int MOVES>
struct Array {
  typedef ItemType Item;

  template <class Args> static DEVICE char* memory(const Args& args, const Tile& tile, const u64* words) {
    const View& view = args.views[VIEW];
    u64 distance = 0;
#pragma unroll
    for (int d = 0; d < RANK; d++) distance += tile.batch[d] * view.batch[d];
#pragma unroll
    for (int d = 0; d < 3; d++) distance += tile.origin[d] * view.stride[d];
    return (char*)(words[WORD] + distance);
  }

  // An image starts as far past a multiple of 16 as its tile does, so pieces are aligned in both.
  template <class Args> static DEVICE int image(const Args& args, const Tile& tile, Locations locations) {
    if constexpr (Is<Holder>::VOID)
      return locations.images[WORD] + (MOTION == SCATTERED ? 0 : (int)(u64)memory(args, tile, locations.words) & 15);
    else
      return Holder::image(args, tile, locations);
  }

  template <class Args> static DEVICE int offset(const Args& args, const Tile& tile, Place place) {
    const int* pitch = args.views[VIEW].pitch;
    return image(args, tile, {args.words, args.images}) + place.stack * pitch[STACK] + place.axis * pitch[AXIS] + place.lane * pitch[LANE];
  }

  // The element that lies `steps` along the axis from the one at `offset`.
  template <class Args> static DEVICE Item& at(const Args& args, int offset, int steps) {
    return *(Item*)shared_at(offset + steps * args.views[VIEW].pitch[AXIS]);
  }

  // For an operand with one element for each line, which has no image.
  template <class Args> static DEVICE Item& of_line(const Args& args, const Tile& tile, Place place) {
    const i64* stride = args.views[VIEW].stride;
    return *(Item*)(memory(args, tile, args.words) + place.stack * stride[STACK] + place.lane * stride[LANE]);
  }

  // Only the arguments as they were `given` can be indexed: their copy lives in registers.
  template <Way WAY, class Args> static DEVICE void move(const Args& given, const Args& args, const Tile& tile) {
    if constexpr (MOVES == 1) {
      move_one<WAY>(args, tile, {args.words, args.images});
    } else if constexpr (MOVES > 1) {
#pragma unroll 1
      for (int k = 0; k < MOVES; k++) move_one<WAY>(args, tile, {given.words + k, given.images + k});
    }
  }

  template <Way WAY, class Args> static DEVICE void move_one(const Args& args, const Tile& tile, Locations locations) {
    const View& view = args.views[VIEW];
    Mover<Item, WAY, REREAD> mover = {(int)args.grid.threads};
    char* first = memory(args, tile, locations.words);
    int at = image(args, tile, locations);
    int inner = tile.count(view.inner), middle = tile.count(view.middle);
    if constexpr (MOTION == FLAT) {
      mover.flat(first, at, inner * sizeof(Item));
    } else if constexpr (MOTION == ROWS) {
      mover.rows(first, at, middle, inner * sizeof(Item), view.middle, view.divisors[0]);
    } else if constexpr (WAY != PREFETCH) {
      Loop loops[] = {view.inner, view.middle, view.outer};
      mover.scattered(first, at, inner, middle, tile.count(view.outer), loops, view.divisors);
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

  template <Way WAY, class Args> static DEVICE void request(const Args& given, const Args& args, const Tile& tile) {
    (A::template move<WAY>(given, args, tile), ...);
  }
  static DEVICE void await() {
    await_copies();
    __syncthreads();
  }
  template <class Args> static DEVICE void fetch(const Args& given, const Args& args, const Tile& tile) {
    request<READ>(given, args, tile);
    await();
  }
  template <class Args> static DEVICE void send(const Args& given, const Args& args, const Tile& tile) {
    __syncthreads();
    (A::template move<WRITE>(given, args, tile), ...);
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
