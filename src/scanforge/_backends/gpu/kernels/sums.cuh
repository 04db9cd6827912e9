// Adds up the partial sums that a walk's blocks have left, in a fixed order.

struct Arguments {
  // The partial sums, as `copies` arrays of `count` items, and the result.
  u64 words[2];
  i64 copies, count, copies_apart, items_apart;
  // Fastest first.
  i64 sizes[RANK], strides[RANK];
  // How many items a block takes, and how many of its threads share out the copies of each.
  u32 columns, rows;
};

template <class T, class Other, int PARTS> DEVICE void add_to(Item<T, PARTS>& total, Item<Other, PARTS> term) {
  for (int k = 0; k < PARTS; k++) total.part[k] += term.part[k];
}

template <class Op> DEVICE void add_up(const Arguments& args) {
  typedef typename Op::Total Total;
  u32 column = threadIdx.x % args.columns, row = threadIdx.x / args.columns;
  u64 item = (u64)blockIdx.x * args.columns + column;
  Total total = {}, *totals = (Total*)shared_at(0);
  if (item < args.count) {
    auto partials = (const typename Op::Partial*)args.words[0] + item * args.items_apart;
#pragma unroll 8
    for (i64 copy = row; copy < args.copies; copy += args.rows) add_to(total, partials[copy * args.copies_apart]);
  }
#pragma unroll 1
  for (u32 half = args.rows / 2; half; half /= 2) {
    if (row >= half && row < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (row < half) add_to(total, totals[threadIdx.x + half * args.columns]);
  }
  if (row || item >= args.count) return;
  char* at = (char*)args.words[1];
#pragma unroll
  for (int k = 0; k < RANK; item /= args.sizes[k++]) at += (i64)(item % args.sizes[k]) * args.strides[k];
  *(typename Op::Result*)at = Op().rounded(total);
}
