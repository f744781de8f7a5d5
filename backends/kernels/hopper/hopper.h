// Hopper's asynchronous machinery behind plain names: transaction barriers, the copy engine (TMA) and wgmma.
// Shared memory is addressed by 32-bit offsets throughout.
#include "wgmma.h"

struct alignas(64) TensorMap { u64 opaque[16]; };

// A cluster is one block, or two that share the copying of A or of B.
constexpr int CLUSTER = SHARE_A * SHARE_B;
static_assert(CLUSTER <= 2);
DEVICE int cluster_rank() { return u32(block_index()) % CLUSTER; }

DEVICE void cluster_barrier() {
    if constexpr (CLUSTER > 1) asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
    else barrier();
}

// True in one lane of the warp, in a way that lets the compiler keep that lane's values in uniform registers.
DEVICE bool elected() {
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

template <int COUNT> DEVICE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

struct Barrier {
    u32 address;

    DEVICE void initialise(int arrivals) const {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    }

    static DEVICE void publish() { asm volatile("fence.mbarrier_init.release.cluster;\nfence.proxy.async;" ::: "memory"); }

    // Arrives, and makes the phase wait for this many bytes from the copy engine.
    DEVICE void expect(int bytes) const {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
    }

    DEVICE void arrive_in(int block) const {
        if constexpr (CLUSTER == 1) {
            asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
        } else {
            asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
                         "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address), "r"(block) : "memory");
        }
    }

    DEVICE void wait(int parity) const {
        asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                     "@!done bra again; }" ::"r"(address), "r"(parity) : "memory");
    }
};

DEVICE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// A box lands in SHARERS blocks of the cluster and counts on each one's barrier.
template <int SHARERS>
struct Landing {
    u32 address;
    Barrier full;
};

#define BULK_COPY(rank, mode, coordinates, offsets, ...)                                                                  \
    if constexpr (SHARERS == 1)                                                                                           \
        COPY_WITH(TO_SHARED(rank, mode) " [%0], [%1, " coordinates "], [%2]" offsets, __VA_ARGS__);                       \
    else                                                                                                                  \
        COPY_WITH(TO_SHARED(rank, mode) ".multicast::cluster [%0], [%1, " coordinates "], [%2]" offsets ", %3", __VA_ARGS__)
#define TO_SHARED(rank, mode) "tensor." rank ".shared::cluster.global." mode ".mbarrier::complete_tx::bytes"
#define COPY_WITH(instruction, ...) asm volatile("cp.async.bulk." instruction ";" \
    ::"r"(to.address), "l"(&map), "r"(to.full.address), "h"(u16((1 << SHARERS) - 1)), __VA_ARGS__ : "memory")

template <int SHARERS>
DEVICE void copy_box(Landing<SHARERS> to, const TensorMap& map, int x, int y, int z) {
    BULK_COPY("3d", "tile", "{%4, %5, %6}", "", "r"(x), "r"(y), "r"(z));
}

// Consecutive output pixels from `pixel` of image `n` on, each displaced by `tap`. Axes are width, height, depth.
template <int RANK, int SHARERS>
DEVICE void copy_pixels(Landing<SHARERS> to, const TensorMap& map, int channel, const int* pixel, int n, const int* tap) {
    if constexpr (RANK == 1) {
        BULK_COPY("3d", "im2col", "{%4, %5, %6}", ", {%7}", "r"(channel), "r"(pixel[0]), "r"(n), "h"(u16(tap[0])));
    } else if constexpr (RANK == 2) {
        BULK_COPY("4d", "im2col", "{%4, %5, %6, %7}", ", {%8, %9}",
                  "r"(channel), "r"(pixel[0]), "r"(pixel[1]), "r"(n), "h"(u16(tap[0])), "h"(u16(tap[1])));
    } else {
        BULK_COPY("5d", "im2col", "{%4, %5, %6, %7, %8}", ", {%9, %10, %11}", "r"(channel), "r"(pixel[0]),
                  "r"(pixel[1]), "r"(pixel[2]), "r"(n), "h"(u16(tap[0])), "h"(u16(tap[1])), "h"(u16(tap[2])));
    }
}

// Operands lie in boxes of 64 lines of 128 swizzled bytes. A line runs along the depth, or else along 64 rows.
constexpr int BOX = 64, LINE_BYTES = 128, BOX_BYTES = BOX * LINE_BYTES;

// wgmma's view of depths 16 * slice and on: the address, the distance between boxes, that between 8 lines, the swizzle.
template <bool ALONG_DEPTH>
DEVICE u64 descriptor(u32 address, int slice) {
    const u32 start = ((address & 0x3ffff) >> 4) + slice * (ALONG_DEPTH ? 32 : 16 * LINE_BYTES) / 16;
    return u64(start | (ALONG_DEPTH ? 1 : BOX_BYTES >> 4) << 16) | u64(8 * LINE_BYTES >> 4) << 32 | u64(1) << 62;
}

// A warpgroup's sums of 64 rows. A lane holds two rows of them, `half` 0 and 1, and a quarter of the columns.
// PTX wants every register named, so the plan writes out the instruction and its list.
struct GroupSums {
    static constexpr int COUNT = BLOCK_COLUMNS / 2, MY_COLUMNS = BLOCK_COLUMNS / 4;
    float at[COUNT];

    static DEVICE int warp_row() { return wave_index() % 4 * 16; }
    // Lanes that fetch fp32 from swizzled lines themselves miss each other's banks by taking the even rows first.
    static DEVICE int row(int half) {
        const int quad = lane_index() / 4;
        return warp_row() + 8 * half + (FORMAT_NATIVE || !A_ALONG_DEPTH ? quad : quad % 4 * 2 + quad / 4);
    }
    static DEVICE int column(int mine) { return mine / 2 * 8 + lane_index() % 4 * 2 + mine % 2; }
    DEVICE float& operator()(int half, int mine) { return at[mine / 2 * 4 + 2 * half + mine % 2]; }

    DEVICE void multiply(u64 a, u64 b) { asm volatile(WGMMA_INSTRUCTION : WGMMA_SUMS(at) : "l"(a), "l"(b)); }

    // The same with A in registers, laid out as for mma.sync. Without `add`, the product replaces the sums.
    DEVICE void multiply(Words<4> a, u64 b, bool add = true) {
        asm volatile(WGMMA_FROM_REGISTERS : WGMMA_SUMS(at) : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b), "r"(int(add)));
    }

    // Keeps the compiler from moving uses of the sums across the asynchronous instructions.
    DEVICE void pin() { asm volatile("" : WGMMA_SUMS(at)::"memory"); }
};

DEVICE void pin(Words<4>& a) { asm volatile("" : "+r"(a.at[0]), "+r"(a.at[1]), "+r"(a.at[2]), "+r"(a.at[3])::"memory"); }

// A warp's 16 rows of a box at depths 16 * slice and on. Lane l passes row l % 16 of them.
DEVICE Words<4> load_fragment(u32 box, int row, int slice) {
    const int unit = (2 * slice + lane_index() / 16) ^ row % 8;  // the swizzle
    return ldmatrix<false>(__cvta_shared_to_generic(box + row * LINE_BYTES + unit * 16));
}

#if ELEMENT_FP16
#define PAIR_TYPE "f16x2"
#else
#define PAIR_TYPE "bf16x2"
#endif

DEVICE u32 pair_product(u32 a, u32 b) {
    asm("mul.rn." PAIR_TYPE " %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE u32 pair_fma(u32 a, u32 b, u32 c) {
    asm("fma.rn." PAIR_TYPE " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

// The reverse of `ldmatrix`.
template <bool TRANSPOSED>
DEVICE void stmatrix(const void* row, Words<4> m) {
#define STMATRIX(mode) asm volatile("stmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 [%0], {%1, %2, %3, %4};" \
    ::"r"(shared_address(row)), "r"(m.at[0]), "r"(m.at[1]), "r"(m.at[2]), "r"(m.at[3]) : "memory")
    if constexpr (TRANSPOSED) STMATRIX(".trans");
    else STMATRIX("");
}

DEVICE void warpgroup_barrier(int consumer) { asm volatile("bar.sync %0, 128;" ::"r"(1 + consumer) : "memory"); }
