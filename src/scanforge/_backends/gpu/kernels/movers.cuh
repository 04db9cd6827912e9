// Moves a tile of any strides and alignment between memory and its image in shared memory.
// Wherever it can, it moves aligned pieces of 16 bytes. It touches nothing beyond the tile's ends.

// Over the tile's dimensions in the bit set `dims`.
struct Loop {
  i64 stride;
  int pitch, dims;
};

// After a read, `await_copies` must follow. A prefetch goes only as far as the L2 cache.
enum Way { READ, WRITE, PREFETCH };

// Of the L2 cache, in bytes. A write to a part of a sector costs several times one to the whole.
constexpr int SECTOR = 32, LINE = 128;

template <class Item, Way WAY, bool REREAD> struct Mover {
  static constexpr bool OUT = WAY == WRITE;
  typedef typename Item::Part Part;
  static constexpr int PART = sizeof(Part);

  int threads;

  DEVICE void part(char* memory, int image) {
    if constexpr (OUT) *(Part*)memory = *(Part*)shared_at(image);
    else if constexpr (WAY == READ) copy_async<Part>(image, memory);
  }

  DEVICE void piece(char* memory, int image) {
    if constexpr (OUT) store_once((Piece*)memory, *(Piece*)shared_at(image));
    else if constexpr (WAY == PREFETCH) prefetch(memory);
    else copy_async<Piece, REREAD>(image, memory);
  }

  // From the image of an input that is aligned otherwise than this output.
  DEVICE void shifted_piece(char* memory, int image) {
    struct alignas(16) { Part part[16 / PART]; } parts;
#pragma unroll
    for (int k = 0; k < 16 / PART; k++) parts.part[k] = ((Part*)shared_at(image))[k];
    store_once((Piece*)memory, bits_as<Piece>(parts));
  }

  // Calls move(memory, image) at equal distances, AT_ONCE at a time.
  template <int AT_ONCE, class Move, class Stride> static DEVICE void repeat(Move move, char* memory, Stride stride, int image, int pitch, int first, int end, int step) {
#pragma unroll 1
    for (; first + (AT_ONCE - 1) * step < end; first += AT_ONCE * step) {
#pragma unroll
      for (int k = 0; k < AT_ONCE; k++, memory += stride, image += pitch) move(memory, image);
    }
#pragma unroll 1
    for (; first < end; first += step, memory += stride, image += pitch) move(memory, image);
  }

  template <class... Distances> DEVICE void pieces(char* memory, Distances... distances) {
    repeat<4>([&](char* in_memory, int in_image) INLINED { piece(in_memory, in_image); }, memory, distances...);
  }

  // Only what lies before the first whole piece and after the last goes part by part.
  DEVICE void flat(char* memory, int image, int bytes) {
    int head = least(-(int)(u64)memory & 15, bytes), tail = head + ((bytes - head) & -16);
    constexpr int APART = WAY == PREFETCH ? 64 : 16;
    // Warps begin at a line of the cache, so that none shares a sector with another.
    int line = head + (-(int)(u64)(memory + head) & (LINE - 1));
    int first = line + APART * threadIdx.x, step = APART * threads;
    if (OUT && (image + head) & 15) {
#pragma unroll 1
      for (int at = first - LINE; at < tail; at += step)
        if (at >= head) shifted_piece(memory + at, image + at);
    } else {
      if (int at = head + APART * threadIdx.x; at < least(line, tail)) piece(memory + at, image + at);
      pieces(memory + first, step, image + first, step, first, tail, step);
    }
    if (threadIdx.x >= threads - WARP && tail - head < bytes) {
      bool is_head = threadIdx.x & 16;
      int at = (is_head ? 0 : tail) + (threadIdx.x & 15) * PART;
      if (at < (is_head ? head : bytes)) part(memory + at, image + at);
    }
  }

  // A row spans `width` pieces if it is aligned.
  DEVICE void rows(char* memory, int image, int count, int bytes, const Loop& loop, Divisor width) {
    if ((((u64)memory | loop.stride | image | loop.pitch | bytes) & 15) || width.by > threads)
      return ragged_rows(*this, memory, image, count, bytes, loop.stride, loop.pitch);
    // A thread keeps its place within the rows.
    u32 row = threadIdx.x, step = threads;
    int at = 16 * width.split(row);
    width.split(step);
    if (at < bytes && row < step)
      pieces(memory + row * loop.stride + at, step * loop.stride, image + row * loop.pitch + at, step * loop.pitch, row, count, step);
  }

  static OUTLINED void ragged_rows(Mover mover, char* memory, int image, int count, int bytes, i64 stride, int pitch) {
    // Between the first row and the last, a read may round a row out to whole pieces, if the image
    // has room for that.
    if (!OUT && count > 2 && pitch >= bytes + 16 && (stride >= 16 || stride <= -16)) {
      mover.template alike_rows<true>(memory + stride, image + pitch, count - 2, bytes, stride, pitch);
      stride *= count - 1, pitch *= count - 1, count = 2;
    }
    if (WAY != PREFETCH) mover.template alike_rows<false>(memory, image, count, bytes, stride, pitch);
  }

  // A thread takes rows that are aligned alike, so it finds their pieces and edges only once.
  template <bool ROUNDS_OUT> DEVICE void alike_rows(char* memory, int image, int count, int bytes, i64 stride, int pitch) {
    constexpr u32 APART = WAY == PREFETCH ? 64 : 16;
    // All that a row has of a sector is written at once.
    constexpr int UNIT = OUT ? SECTOR : 16;
    int low = stride | (pitch & 15) | UNIT, period = least(UNIT / (low & -low), count);
    u32 width = (bytes + (ROUNDS_OUT ? 2 * APART - 1 - PART : APART - 1)) / APART;
    if constexpr (UNIT > 16) width = most(least(most(width + 1, UNIT / PART), (u32)threads / period) & -2, 1);
    else width = least(width, (u32)threads / period);
    int row = threadIdx.x / width, column = threadIdx.x % width, step = threads / width / period * period;
    if (row >= least(step, count)) return;
    memory += row * stride, image += row * pitch, stride *= step, pitch *= step;
    int head = ROUNDS_OUT ? -((int)(u64)memory & 15) : least(-(int)(u64)memory & (UNIT - 1), bytes);
    int tail = ROUNDS_OUT ? bytes : head + ((bytes - head) & -UNIT);
#pragma unroll 1
    for (int at = head + APART * column; at < tail; at += APART * width) {
      if (OUT && (image + at) & 15) repeat<2>([&](char* to, int from) INLINED { shifted_piece(to, from); }, memory + at, stride, image + at, pitch, row, count, step);
      else pieces(memory + at, stride, image + at, pitch, row, count, step);
    }
#pragma unroll 1
    for (int edge = PART * column; !ROUNDS_OUT && edge < head + bytes - tail; edge += PART * width) {
      int at = edge < head ? edge : edge - head + tail;
      repeat<4>([&](char* in_memory, int in_image) INLINED { part(in_memory, in_image); }, memory + at, stride, image + at, pitch, row, count, step);
    }
  }

  // Item by item, over three loops. `most` are the counts of the first two in a whole tile.
  DEVICE void scattered(char* memory, int image, u32 inner, u32 middle, u32 outer, const Loop (&loops)[3], const Divisor (&most)[2]) {
    // Reads of one or two bytes wait for their data, so several go together.
    constexpr int AT_ONCE = !OUT && PART < 4 ? 8 : 1;
    u32 items = outer * most[1].by * most[0].by;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < items; first += AT_ONCE * threads) {
      Item item[AT_ONCE];
      int to[AT_ONCE];
#pragma unroll
      for (int n = 0; n < AT_ONCE; n++) {
        u32 k = first + n * threads, i = most[0].split(k), j = most[1].split(k);
        to[n] = -1;
        if (i >= inner || j >= middle || k >= outer) continue;
        char* from = memory + i * loops[0].stride + j * loops[1].stride + k * loops[2].stride;
        to[n] = image + i * loops[0].pitch + j * loops[1].pitch + k * loops[2].pitch;
        if constexpr (AT_ONCE > 1) item[n] = *(Item*)from;
        else
          for (int next = 0; next < (int)sizeof(Item); next += PART) part(from + next, to[n] + next);
      }
#pragma unroll
      for (int n = 0; n < AT_ONCE; n++)
        if (AT_ONCE > 1 && to[n] >= 0) *(Item*)shared_at(to[n]) = item[n];
    }
  }
};
