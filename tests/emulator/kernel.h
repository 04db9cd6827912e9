// What a kernel's source needs from its platform, for a C++ compiler on the host.

struct Piece;
struct Index { unsigned x; };

extern "C" {
extern Index threadIdx, blockIdx, blockDim;
extern Piece* shared_pieces;
void __syncthreads();
int __syncthreads_or(int own);
unsigned read_from_wavefront(unsigned word, int lane);
int wavefront_lane();
void pause_waiting();
}

#define DEVICE inline
#define OUTLINED
#define INLINED
#define NOT_INLINED
#define KERNEL(most_threads, blocks) \
  extern "C" const unsigned long limits[] = {most_threads, sizeof(Arguments)}; \
  extern "C" void kernel(const Arguments& args)

// Blocks run one after another, so plain accesses do.
inline unsigned atomicAdd(unsigned* at, unsigned count) { return (*at += count) - count; }
inline unsigned long long load_coherent(const unsigned long long* at) { return *at; }
inline void store_coherent(unsigned long long* at, unsigned long long word) { *at = word; }
