// A byte for each integer of a dense [lines, length, step] array, from the integers below, at and
// above it along the middle axis, and from whether it is the first or the last of its line.

template <class Map> DEVICE void stencil(const typename Map::Arguments& args) {
  typedef typename Map::Integer Integer;
  constexpr int QUAD = 4, TILE = Map::THREADS * Map::DEPTH * QUAD;
  struct alignas(QUAD * sizeof(Integer) < 16 ? QUAD * sizeof(Integer) : 16) Quad { Integer item[QUAD]; };
  Map map = {args};
  const Integer* integers = (const Integer*)args.words[0];
  u32* bytes = (u32*)args.words[1];
  bool is_aligned = args.words[0] % alignof(Quad) == 0;
  auto load = [&](i64 at) INLINED {
    const Integer* first = integers + at;
    return is_aligned ? *(const Quad*)first : Quad{{first[0], first[1], first[2], first[3]}};
  };

  i64 first = (i64)blockIdx.x * TILE + threadIdx.x * QUAD;
  Quad below[Map::DEPTH], own[Map::DEPTH], above[Map::DEPTH];
#pragma unroll
  for (int n = 0; n < Map::DEPTH; n++) {
    i64 at = first + n * Map::THREADS * QUAD;
    if (at >= args.size) at = 0;
    own[n] = load(at);
    if constexpr (Map::ADJACENT) {
      const Integer* item = own[n].item;
      below[n] = {{integers[at ? at - 1 : at], item[0], item[1], item[2]}};
      above[n] = {{item[1], item[2], item[3], integers[at + QUAD < args.size ? at + QUAD : at]}};
    } else {
      below[n] = load(at >= args.step ? at - args.step : at);
      above[n] = load(at + args.step < args.size ? at + args.step : at);
    }
  }
  // Within the line's `period` elements.
  i64 place = (u64)first % (u64)args.period;
#pragma unroll
  for (int n = 0; n < Map::DEPTH; n++) {
    u32 word = 0;
    int left = args.period - place > QUAD ? QUAD + 1 : args.period - place;
#pragma unroll
    for (int k = 0; k < QUAD; k++) {
      bool is_first = Map::ADJACENT ? (k ? left == k : place == 0) : place < args.step;
      bool is_last = Map::ADJACENT ? left == k + 1 : place >= args.period - args.step;
      word |= (u32)map.apply(below[n].item[k], own[n].item[k], above[n].item[k], is_first | is_last << 1) << 8 * k;
    }
    i64 at = first + n * Map::THREADS * QUAD;
    if (at < args.size) bytes[at / QUAD] = word;
    place += args.advance;
    if (place >= args.period) place -= args.period;
  }
}
