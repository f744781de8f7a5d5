// Stands in for nvidia.h, whose PTX the host cannot run.
#include "lanes.h"
#include "host.h"

#define LARGE_SHARED(name, bytes) SHARED char name[bytes]

template <int N> using Words = Vector<u32, N>;

// The alignment check sees through native vectors, but not through copies of structs: `load` and `store` get the first.
template <int BYTES> struct Bits;
#define NATIVE_BITS(bytes) \
    template <> struct Bits<bytes> { typedef u32 Type __attribute__((vector_size(bytes), aligned(bytes < 16 ? bytes : 16))); };
NATIVE_BITS(8) NATIVE_BITS(16) NATIVE_BITS(32) NATIVE_BITS(64)

template <class To, class From> DEVICE To bit_cast(From value) { return __builtin_bit_cast(To, value); }

DEVICE int thread_index() { return sim::sim_place().thread; }
DEVICE int block_index() { return sim::sim_place().block; }
DEVICE void barrier() { sim::sim_barrier(); }
DEVICE void __syncwarp() {}  // kernels use it only to hold back the compiler, so it excuses no race
DEVICE u32 exchange(u32 value, int mask) { return sim::sim_shuffle(value, thread_index() ^ mask); }
template <class E> DEVICE E* opaque(E* pointer) { return pointer; }
DEVICE int afresh(int value, int) { return value; }
DEVICE float larger_magnitude(float a, float b) { return __builtin_fmaxf(__builtin_fabsf(a), __builtin_fabsf(b)); }
DEVICE float exponential(float x) { return __builtin_expf(x); }
DEVICE float quotient(float a, float b) { return a / b; }
DEVICE double square_root(double x) { return __builtin_sqrt(x); }

DEVICE float f16_to_float(f16 value) { return bit_cast<_Float16>(value); }
DEVICE f16 float_to_f16(float value) { return bit_cast<f16>(_Float16(value)); }
DEVICE bf16 float_to_bf16(float value) { return bit_cast<bf16>(__bf16(value)); }
DEVICE u32 round_pair(f16, float low, float high) { return bit_cast<u32>(Vector<_Float16, 2>{_Float16(low), _Float16(high)}); }
DEVICE u32 round_pair(bf16, float low, float high) { return bit_cast<u32>(Vector<__bf16, 2>{__bf16(low), __bf16(high)}); }

#if MATRIX_MMA

template <bool TRANSPOSED>
DEVICE Words<4> ldmatrix(const void* row) {
    Words<4> matrices;
    sim::sim_ldmatrix(row, TRANSPOSED, &matrices);
    return matrices;
}

// A copy spoils its target when it starts and lands when it is awaited, so that any access in between shows.
template <int GROUPS, int COUNT>
struct Copies {
    using Cell = Bits<16>::Type;
    Cell* targets[GROUPS][COUNT];
    Cell values[GROUPS][COUNT];
    int counts[GROUPS] = {}, committed = 0, landed = 0;

    void start(void* to, const void* from, bool valid) {
        const int group = committed % GROUPS, index = counts[group]++;
        values[group][index] = valid ? *static_cast<const Cell*>(from) : Cell{};
        *(targets[group][index] = static_cast<Cell*>(to)) = ~Cell{};
    }
    void commit() { ++committed; }
    template <int LATEST>
    void await() {
        for (; landed < committed - LATEST; counts[landed++ % GROUPS] = 0)
            for (int index = 0; index < counts[landed % GROUPS]; ++index) *targets[landed % GROUPS][index] = values[landed % GROUPS][index];
    }
};

#define MMA_SYNC(Element, SumType, number)                                                \
    DEVICE void mma_sync(Element, SumType* sums, Words<4> a, u32 b0, u32 b1) {            \
        const u32 b[] = {b0, b1};                                                         \
        sim::sim_multiply({sim::Layout::MMA_SYNC, sim::Number::number, 16 / sizeof(Element)}, &a, b, sums); \
    }
MMA_SYNC(f16, float, F16)
MMA_SYNC(bf16, float, BF16)
MMA_SYNC(i8, int, I8)

#endif
