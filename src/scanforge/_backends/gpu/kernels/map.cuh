// Elementwise kernels. `Map` names the operands, and `apply` turns Inputs into Results.
// Its `effect` is what becomes of those.

enum Effect {
  // They are the outputs' elements.
  STORES,
  // A 0 among them clears the one byte that is the output.
  REDUCES,
  // They are pairs of an index, negative for none, and a byte to write there.
  SCATTERS
};

template <class Map, class Args> DEVICE u8* shared_output(const Args& args) {
  return (u8*)args.words[Map::Inputs::COUNT];
}

// For any strides and alignment: through shared memory. The tile has no stack.
template <class Map> DEVICE void map_tiled(const typename Map::Arguments& given) {
  const auto args = with_constants(given);
  Map map = {args};
  Tile tile(args.grid, blockIdx.x, false);
  Map::Inputs::fetch(given, args, tile);
  u32 count = tile.extent[AXIS] * args.lanes.by;
#pragma unroll 2
  for (u32 k = threadIdx.x; k < count; k += args.grid.threads) {
    u32 row = k;
    int lane = args.lanes.split(row);
    if (lane >= tile.extent[LANE]) continue;
    Place place = {0, (int)row, lane};
    auto results = map.apply(Map::Inputs::read(args, Map::Inputs::offsets(args, tile, place), 0));
    if constexpr (Map::EFFECT == STORES) {
      Map::Outputs::write(args, Map::Outputs::offsets(args, tile, place), 0, results);
    } else if constexpr (Map::EFFECT == REDUCES) {
      if (!results.holds) *shared_output<Map>(args) = 0;
    } else {
      for (auto write : results.writes)
        if (write.index >= 0) shared_output<Map>(args)[write.index] = write.byte;
    }
  }
  if constexpr (Map::EFFECT == STORES) Map::Outputs::send(given, args, tile);
}
