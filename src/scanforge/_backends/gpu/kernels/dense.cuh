// Elementwise kernels for dense arrays, which go straight through registers.

template <class Item, int N> struct alignas(sizeof(Item) * N) Vector { Item item[N]; };

// Operand number WORD. If it is not DENSE, one element stands for all.
template <class ItemType, int WORD, bool DENSE> struct Array {
  typedef ItemType Item;

  template <int N, class Args> static DEVICE Vector<Item, N>* vectors(const Args& args) {
    return (Vector<Item, N>*)args.words[WORD];
  }

  template <int N, bool ONCE, class Args> static DEVICE Vector<Item, N> load(const Args& args, i64 index) {
    if constexpr (DENSE && ONCE && sizeof(Item) * N == sizeof(Piece))
      return bits_as<Vector<Item, N>>(load_once((const Piece*)vectors<N>(args) + index));
    if constexpr (DENSE) return vectors<N>(args)[index];
    Vector<Item, N> copies;
    for (Item& copy : copies.item) copy = *(Item*)vectors<1>(args);
    return copies;
  }
};

template <class... A> struct Arrays {
  typedef Elements<A...> Items;

  template <class One, int N> struct Own { Vector<typename One::Item, N> vector; };
  template <int N> struct Vectors : Own<A, N>... {
    DEVICE Items get(int k) const { return {{((const Own<A, N>&)*this).vector.item[k]}...}; }
    DEVICE void set(int k, const Items& items) { ((((Own<A, N>&)*this).vector.item[k] = element<A>(items)), ...); }
  };

  template <int N, bool ONCE, class Args> static DEVICE Vectors<N> load(const Args& args, i64 index) {
    return {{A::template load<N, ONCE>(args, index)}...};
  }
  template <int N, class Args> static DEVICE void store(const Args& args, i64 index, const Vectors<N>& vectors) {
    ((A::template vectors<N>(args)[index] = ((const Own<A, N>&)vectors).vector), ...);
  }
};

// A thread takes DEPTH vectors of N elements, and asks for all of them before it uses one.
template <class Map, int N, int DEPTH> DEVICE void map_vectors(const typename Map::Arguments& args, i64 first) {
  Map map = {args};
  typename Map::Inputs::template Vectors<N> inputs[DEPTH];
  // A kernel that only reads would otherwise wait for the cache to write back what others left there.
#pragma unroll
  for (int n = 0; n < DEPTH; n++) inputs[n] = Map::Inputs::template load<N, Map::REDUCES>(args, first + n * Map::THREADS);
  bool holds = true;
#pragma unroll
  for (int n = 0; n < DEPTH; n++) {
    typename Map::Outputs::template Vectors<N> outputs;
#pragma unroll
    for (int k = 0; k < N; k++) {
      if constexpr (Map::REDUCES) holds &= map.apply(inputs[n].get(k)).holds;
      else outputs.set(k, map.apply(inputs[n].get(k)));
    }
    Map::Outputs::store(args, first + n * Map::THREADS, outputs);
  }
  if (!holds) *(u8*)args.words[Map::VERDICT] = 0;
}

// Every dense operand is aligned to its vectors.
template <class Map> DEVICE void map_dense(const typename Map::Arguments& args) {
  constexpr int N = Map::VECTOR, VECTORS = Map::THREADS * Map::DEPTH;
  i64 first = (i64)blockIdx.x * VECTORS;
  if ((first + VECTORS) * N <= args.size) return map_vectors<Map, N, Map::DEPTH>(args, first + threadIdx.x);
#pragma unroll 1
  for (i64 index = first * N + threadIdx.x; index < args.size; index += Map::THREADS) map_vectors<Map, 1, 1>(args, index);
}

// Whether a predicate holds in each of ARRAYS arrays of one type. The words are their addresses,
// the running totals of their sizes, and the verdict's address. Blocks share the elements evenly.
template <class Map> DEVICE void reduce_many(const typename Map::Arguments& args) {
  typedef typename Map::Only::Item Item;
  constexpr int ARRAYS = Map::ARRAYS, N = 16 / sizeof(Item);
  Map map = {args};
  const u64 *addresses = args.words, *ends = args.words + ARRAYS;
  u64 share = (ends[ARRAYS - 1] / Map::BLOCKS / (N * Map::THREADS) + 1) * (N * Map::THREADS);
  u64 from = blockIdx.x * share, to = from + share;
  int array = 0;
  for (int step = 128; step; step /= 2)
    if (array + step <= ARRAYS && ends[array + step - 1] <= from) array += step;

  bool holds = true;
  for (; array < ARRAYS && from < to && from < ends[ARRAYS - 1]; array++) {
    u64 count = (ends[array] < to ? ends[array] : to) - from;
    const Item* items = (const Item*)addresses[array] + (from - (array ? ends[array - 1] : 0));
    u64 gap = -(u64)items & 15, head = gap % sizeof(Item) || gap / sizeof(Item) > count ? count : gap / sizeof(Item);
    u64 pieces = (count - head) / N;
#pragma unroll 4
    for (u64 k = threadIdx.x; k < pieces; k += Map::THREADS) {
      auto vector = bits_as<Vector<Item, N>>(load_once((const Piece*)(items + head) + k));
      for (const Item& item : vector.item) holds &= map.apply({{item}}).holds;
    }
#pragma unroll 1
    for (u64 k = threadIdx.x; k < count - pieces * N; k += Map::THREADS)
      holds &= map.apply({{items[k < head ? k : k + pieces * N]}}).holds;
    from += count;
  }
  if (!holds) *(u8*)args.words[2 * ARRAYS] = 0;
}
