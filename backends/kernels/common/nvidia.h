// The NVIDIA half of the prelude. All PTX that portable kernels use stands here, so the simulator replaces one file.

#define DEVICE __device__ __forceinline__
#define SHARED __shared__ __align__(16)
// A kernel's only array, of any size. Beyond 48 KiB it must be dynamic here, so the plan asks for these bytes.
#define LARGE_SHARED(name, bytes) extern __shared__ __align__(16) char name[]

// From sm_90 on, a kernel may start once its predecessor allows it, and must await that one before it touches memory.
#if __CUDA_ARCH__ >= 900
DEVICE void await_predecessor() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
DEVICE void allow_successor() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
#else
DEVICE void await_predecessor() {}
DEVICE void allow_successor() {}
#endif

// A kernel that shares no written memory with a waiting predecessor runs beside it, and only must not end first.
#ifndef BESIDE_PREDECESSOR
#define BESIDE_PREDECESSOR 0
#endif

// The entry point. `blocks` is how many should fit on a multiprocessor at once, which caps the registers.
#define KERNEL(blocks)                                                                                         \
    DEVICE void body(const Args& args);                                                                        \
    extern "C" __global__ __launch_bounds__(THREADS, blocks) void KERNEL_NAME(const __grid_constant__ Args args) { \
        if (!BESIDE_PREDECESSOR) await_predecessor();                                                          \
        allow_successor();                                                                                     \
        body(args);                                                                                            \
        if (BESIDE_PREDECESSOR && blockIdx.x == gridDim.x - 1) await_predecessor();                            \
    }                                                                                                          \
    DEVICE void body(const Args& args)

template <int N> using Words = Vector<u32, N>;

template <class To, class From>
DEVICE To bit_cast(From value) {
    static_assert(sizeof(To) == sizeof(From));
    To result;
    memcpy(&result, &value, sizeof(To));
    return result;
}

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE void barrier() { __syncthreads(); }

// The value that lane (this one ^ mask) passes. The whole wave must call it.
DEVICE u32 exchange(u32 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

// Hides how a pointer to global memory was computed, so that the compiler does not repeat that for every access.
template <class E>
DEVICE E* opaque(E* pointer) {
    asm("" : "+l"(pointer));
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

DEVICE int afresh(int value, int) { return value; }  // see amd.h; NVRTC keeps only what fits
DEVICE float larger_magnitude(float a, float b) { return fmaxf(fabsf(a), fabsf(b)); }  // passes over a NaN
DEVICE float exponential(float x) { return __expf(x); }
DEVICE double square_root(double x) { return sqrt(x); }
DEVICE float quotient(float a, float b) { return __fdividef(a, b); }  // to two ulps, and 0 where b is beyond 2^126

DEVICE float f16_to_float(f16 value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

DEVICE f16 float_to_f16(float value) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

#if __CUDA_ARCH__ >= 800

DEVICE u32 round_pair(f16, float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE u32 round_pair(bf16, float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

DEVICE bf16 float_to_bf16(float value) { return {u16(round_pair(bf16{}, value, 0))}; }

#else

DEVICE bf16 float_to_bf16(float value) {
    const u32 bits = bit_cast<u32>(value);
    return {u16(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

DEVICE u32 round_pair(f16, float low, float high) { return float_to_f16(low).bits | u32(float_to_f16(high).bits) << 16; }
DEVICE u32 round_pair(bf16, float low, float high) { return float_to_bf16(low).bits | u32(float_to_bf16(high).bits) << 16; }

#endif

#if MATRIX_MMA

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Four 8x8 matrices of 16-bit elements from shared memory. Lane l passes row l % 8 of matrix l / 8.
template <bool TRANSPOSED>
DEVICE Words<4> ldmatrix(const void* row) {
    Words<4> m;
    if constexpr (TRANSPOSED) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3]) : "r"(shared_address(row)) : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.at[0]), "=r"(m.at[1]), "=r"(m.at[2]), "=r"(m.at[3]) : "r"(shared_address(row)) : "memory");
    }
    return m;
}

#if __CUDA_ARCH__ >= 800
// A thread's copies of 16 bytes to shared memory, which end in GROUPS of at most COUNT. One that is not valid writes zeros.
template <int GROUPS, int COUNT>
struct Copies {
    DEVICE void start(void* to, const void* from, bool valid) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0) : "memory");
    }
    DEVICE void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
    template <int LATEST>  // the groups that may still be under way
    DEVICE void await() { asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory"); }
};

// sums[0..3] += a * b, as m16n8k16 for 16-bit elements and m16n8k32 for int8.
#define MMA_SYNC(Element, SumType, kind, shape_and_types)                                                      \
    DEVICE void mma_sync(Element, SumType* sums, Words<4> a, u32 b0, u32 b1) {                                 \
        asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                       \
            : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1));                       \
    }
MMA_SYNC(f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
MMA_SYNC(bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
MMA_SYNC(i8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
#else
// Turing has the same product as two of m16n8k8, and only for fp16.
DEVICE void mma_sync(f16, float* sums, Words<4> a, u32 b0, u32 b1) {
    UNROLL for (int half = 0; half < 2; ++half)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a.at[2 * half]), "r"(a.at[2 * half + 1]), "r"(half ? b1 : b0));
}
#endif

#endif
