// A block's tile, and how arrays of any strides and alignment move to and from shared memory.
// An array's copy there is its image. Threads compute on images alone, so no bit of a result
// depends on where an array lies.
//
// Needs RANK, the number of dimensions outside the tile. The structs mirror those of `images.py`.

enum { STACK, AXIS, LANE };

struct Grid {
  i64 size[3];
  int extent[3];
  // How many tiles there are along each dimension, fastest first. The lanes come twice, so that
  // the host can choose whether neighbours along the axis or across it run together.
  Divisor near_strips, steps, far_strips, stacks, batch[RANK];
};

// Over the tile's dimensions in the bit set `dims`.
struct Loop {
  i64 stride;
  int pitch, dims;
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
  // Its place in the order of the scan, and the number of its bundle of lines.
  u32 step, strip;

  DEVICE Tile(const Grid& grid, u32 number, bool reverse) {
    u32 near = grid.near_strips.split(number);
    step = grid.steps.split(number);
    strip = number * grid.near_strips.by + near;
    u32 lanes = grid.far_strips.split(number) + near, stack = grid.stacks.split(number);
#pragma unroll
    for (int d = 0; d < RANK; d++) batch[d] = d < RANK - 1 ? grid.batch[d].split(number) : number;
    place(grid, STACK, stack);
    place(grid, AXIS, reverse ? grid.steps.by - 1 - step : step);
    place(grid, LANE, lanes);
  }

  DEVICE void place(const Grid& grid, int dim, u32 index) {
    origin[dim] = (u64)index * (u32)grid.extent[dim];
    i64 left = grid.size[dim] - origin[dim];
    extent[dim] = left < grid.extent[dim] ? left : grid.extent[dim];
  }

  DEVICE int count(const Loop& loop) const {
    return (loop.dims & 1 ? extent[0] : 1) * (loop.dims & 2 ? extent[1] : 1) * (loop.dims & 4 ? extent[2] : 1);
  }
};

// Within a tile.
struct Place { int stack, axis, lane; };

// A tile's elements form one stretch of memory, or several rows, or are taken one by one.
enum Motion { FLAT, ROWS, SCATTERED };
constexpr int ANY_PITCH = -1;

// Operand number WORD. An output may take over the image of the input `Holder`.
template <class ItemType, int WORD, int VIEW, Motion MOTION, int AXIS_PITCH, class Holder = void>
struct Array {
  typedef ItemType Item;
  typedef typename Item::Part Part;
  static constexpr int PART = sizeof(Part), PARTS = sizeof(Item) / PART;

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

  template <class Args> static DEVICE Item& at(const Args& args, const Tile& tile, Place place, int further) {
    const int* pitch = args.views[VIEW].pitch;
    int step = AXIS_PITCH == ANY_PITCH ? pitch[AXIS] : AXIS_PITCH;
    int first = image(args, tile) + place.stack * pitch[STACK] + place.axis * step + place.lane * pitch[LANE];
    return *(Item*)shared_at(first + further * step);
  }

  // For an operand with one element for each line, which has no image.
  template <class Args> static DEVICE Item& of_line(const Args& args, const Tile& tile, Place place) {
    const i64* stride = args.views[VIEW].stride;
    return *(Item*)(memory(args, tile) + place.stack * stride[STACK] + place.lane * stride[LANE]);
  }

  template <bool OUT, class Args> static DEVICE void move(const Args& args, const Tile& tile) {
    const View& view = args.views[VIEW];
    if constexpr (MOTION == FLAT)
      move_flat<OUT>(memory(args, tile), image(args, tile), tile.count(view.inner) * sizeof(Item));
    else if constexpr (MOTION == ROWS)
      move_rows<OUT>(memory(args, tile), image(args, tile), view, tile);
    else
      move_scattered<OUT>(memory(args, tile), image(args, tile), view, tile);
  }

 private:
  template <bool OUT> static DEVICE void move_part(char* memory, int image) {
    if constexpr (OUT) *(Part*)memory = *(Part*)shared_at(image);
    else copy_async<Part>(image, memory);
  }

  template <bool OUT> static DEVICE void move_piece(char* memory, int image) {
    if constexpr (OUT) store_once((Piece*)memory, *(Piece*)shared_at(image));
    else copy_async<Piece>(image, memory);
  }

  // From the image of an input that is aligned otherwise than this output.
  static DEVICE void send_shifted(char* memory, int image) {
    struct alignas(16) { Part part[16 / PART]; } piece;
#pragma unroll
    for (int k = 0; k < 16 / PART; k++) piece.part[k] = ((Part*)shared_at(image))[k];
    store_once((Piece*)memory, bits_as<Piece>(piece));
  }

  // Only what lies before the first whole piece and after the last goes part by part.
  template <bool OUT> static DEVICE void move_flat(char* memory, int image, int bytes) {
    int head = least(-(int)(u64)memory & 15, bytes), tail = head + ((bytes - head) & -16);
    int first = head + 16 * threadIdx.x, stride = 16 * blockDim.x;
    if (OUT && (image + head) & 15) {
#pragma unroll 1
      for (int at = first; at < tail; at += stride) send_shifted(memory + at, image + at);
    } else {
#pragma unroll 4
      for (int at = first; at < tail; at += stride) move_piece<OUT>(memory + at, image + at);
    }
    if (threadIdx.x < 32) {
      bool is_head = threadIdx.x < 16;
      int at = (is_head ? 0 : tail) + (threadIdx.x & 15) * PART;
      if (at < (is_head ? head : bytes)) move_part<OUT>(memory + at, image + at);
    }
  }

  template <bool OUT> static DEVICE void move_rows(char* memory, int image, const View& view, const Tile& tile) {
    int rows = tile.count(view.middle), bytes = tile.count(view.inner) * sizeof(Item), pitch = view.middle.pitch;
    i64 stride = view.middle.stride;
    if ((((u64)memory | stride | image | pitch | bytes) & 15) == 0) {
      u32 pieces = rows * view.divisors[0].by;
#pragma unroll 4
      for (u32 k = threadIdx.x; k < pieces; k += blockDim.x) {
        u32 row = k;
        int at = 16 * view.divisors[0].split(row);
        if (at < bytes) move_piece<OUT>(memory + row * stride + at, image + row * pitch + at);
      }
      return;
    }
    // Between the tile's first byte and its last, a read may take more than its row if the image
    // has room for that.
    i64 reach = (rows - 1) * stride, lowest = reach < 0 ? reach : 0, highest = (reach < 0 ? 0 : reach) + bytes;
    bool overreads = !OUT && pitch >= bytes + 16;
    u32 pieces = rows * view.divisors[1].by;
#pragma unroll 1
    for (u32 k = threadIdx.x; k < pieces; k += blockDim.x) {
      u32 row = k;
      int at = 16 * view.divisors[1].split(row);
      at -= (int)(u64)(memory + row * stride) & 15;
      if (at >= bytes) continue;
      i64 offset = row * stride + at;
      int to = image + row * pitch + at;
      if (overreads ? offset >= lowest && offset + 16 <= highest : at >= 0 && at + 16 <= bytes) {
        if (OUT && to & 15) send_shifted(memory + offset, to);
        else move_piece<OUT>(memory + offset, to);
      } else {
#pragma unroll
        for (int part = 0; part < 16; part += PART)
          if ((u32)(at + part) < (u32)bytes) move_part<OUT>(memory + offset + part, to + part);
      }
    }
  }

  template <bool OUT> static DEVICE void move_scattered(char* memory, int image, const View& view, const Tile& tile) {
    // Reads of one or two bytes wait for their data, so several go together.
    constexpr int AT_ONCE = !OUT && PART < 4 ? 8 : 1;
    u32 inner = tile.count(view.inner), middle = tile.count(view.middle);
    u32 items = tile.count(view.outer) * view.divisors[1].by * view.divisors[0].by;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < items; first += AT_ONCE * blockDim.x) {
      Item item[AT_ONCE];
      int to[AT_ONCE];
#pragma unroll
      for (int n = 0; n < AT_ONCE; n++) {
        u32 k = first + n * blockDim.x;
        bool exists = k < items;
        u32 i = view.divisors[0].split(k), j = view.divisors[1].split(k);
        to[n] = -1;
        if (!exists || i >= inner || j >= middle) continue;
        char* from = memory + k * view.outer.stride + j * view.middle.stride + i * view.inner.stride;
        to[n] = image + k * view.outer.pitch + j * view.middle.pitch + i * view.inner.pitch;
        if constexpr (AT_ONCE > 1) item[n] = *(Item*)from;
        else
          for (int part = 0; part < PARTS * PART; part += PART) move_part<OUT>(from + part, to[n] + part);
      }
#pragma unroll
      for (int n = 0; n < AT_ONCE; n++)
        if (AT_ONCE > 1 && to[n] >= 0) *(Item*)shared_at(to[n]) = item[n];
    }
  }
};

// Operands that are read, or written, together.
template <class... A> struct Arrays {
  typedef Elements<A...> Items;
  static constexpr int COUNT = sizeof...(A);

  template <class Args> static DEVICE void fetch(const Args& args, const Tile& tile) {
    (A::template move<false>(args, tile), ...);
    await_copies();
    __syncthreads();
  }
  template <class Args> static DEVICE void send(const Args& args, const Tile& tile) {
    __syncthreads();
    (A::template move<true>(args, tile), ...);
  }
  template <class Args> static DEVICE Items read(const Args& args, const Tile& tile, Place place, int further) {
    return {{A::at(args, tile, place, further)}...};
  }
  template <class Args> static DEVICE void write(const Args& args, const Tile& tile, Place place, int further, const Items& items) {
    ((A::at(args, tile, place, further) = element<A>(items)), ...);
  }
  template <class Args> static DEVICE Items read_line(const Args& args, const Tile& tile, Place place) {
    return {{A::of_line(args, tile, place)}...};
  }
  template <class Args> static DEVICE void write_line(const Args& args, const Tile& tile, Place place, const Items& items) {
    ((A::of_line(args, tile, place) = element<A>(items)), ...);
  }
};
