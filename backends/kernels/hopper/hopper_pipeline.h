// The schedule that Hopper's kernels share.
//
// Threads  A persistent block takes tiles in turn. One warp drives the copy engine, which fills a ring of STAGES
//          buffers with boxes 64 deep; CONSUMERS warpgroups multiply them with wgmma, 64 * ROW_TILES rows each.
// Defines  A stage has A_PARTS boxes of A, A_BYTES apart, then B_PARTS of B. What its parts are is for the kernel to say.
#include "hopper_store.h"

// Walks give a box's coordinates: position and offset, as in matrix.h. Their first digits are padded to whole boxes.
struct Boxes {
    TensorMap map;
    Digit rows[5], columns[5];
    int origin[3];
    int start, batch[2], phase, low;  // offsets
};

struct Args {
    Boxes a, b;
    Schedule schedule;
    Divisor padded_run;  // A's rows come in runs of `run`, each padded to this
    int run, rows;
    int first_tile, end_tile;
    Output output;
    Matrix patches;  // where a kernel applies A's bounds itself
};

constexpr int ROW_TILES = BLOCK_ROWS / BOX / CONSUMERS;
constexpr int B_ROWS = B_ALONG_DEPTH ? BLOCK_COLUMNS : (BLOCK_COLUMNS + BOX - 1) / BOX * BOX;
constexpr int B_BYTES = B_ROWS * LINE_BYTES, STAGE_BYTES = A_PARTS * A_BYTES + B_PARTS * B_BYTES;
constexpr int B_PART_DEPTH = sizeof(T) == 4 ? BOX / 2 : 0;  // a line holds only half a step of fp32

// A position in the ring of stages. After them in shared memory come the consumers' slabs, then the barriers.
struct Ring {
    u32 shared;
    int stage = 0, parity = 0;

    DEVICE u32 a(int part) const { return shared + stage * STAGE_BYTES + part * A_BYTES; }
    DEVICE u32 b(int part) const { return a(A_PARTS) + part * B_BYTES; }
    DEVICE u32 slab(int consumer) const { return shared + STAGES * STAGE_BYTES + consumer * SLAB_BYTES; }
    DEVICE Barrier full() const { return {slab(CONSUMERS) + 16 * stage}; }
    DEVICE Barrier empty() const { return {full().address + 8}; }

    DEVICE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }

    DEVICE Landing<SHARE_A> in_a(int part, int line) const { return {a(part) + line * A_LINE_BYTES, full()}; }
    DEVICE Landing<SHARE_B> in_b(int part, int line) const { return {b(part) + line * LINE_BYTES, full()}; }

    // A consumer hands the stage back to the producers of the whole cluster.
    DEVICE void release() const {
        if (thread_index() % 128 < CLUSTER) empty().arrive_in(thread_index() % 128);
    }
};

template <class Visit>
DEVICE void for_my_tiles(const Args& args, Visit visit) {
    NO_UNROLL for (int tile = args.first_tile + block_index() / CLUSTER; tile < args.end_tile; tile += gridDim.x / CLUSTER) {
        Place place = place_of<BLOCK_ROWS * SHARE_B, BLOCK_COLUMNS * SHARE_A>(args.schedule, tile);
        place.row += cluster_rank() % SHARE_B * BLOCK_ROWS;
        place.column += cluster_rank() % SHARE_A * BLOCK_COLUMNS;
        visit(place);
    }
}

DEVICE int offset_of(const Boxes& boxes, const Place& place, int phase) {
    return boxes.start + place.group * boxes.batch[0] + place.plane * boxes.batch[1] + phase * boxes.phase;
}

// One box of A, `skipped` elements further along its lines.
template <int SHARERS>
DEVICE void copy_a(Landing<SHARERS> to, const Boxes& a, const Site& row, const Site& depth, int offset, int skipped = 0) {
    const Site origin{0, {a.origin[0], a.origin[1], a.origin[2]}};
    if constexpr (GATHER_RANK > 0) {
        const Site pixel = (A_ALONG_DEPTH ? row : depth) + origin;
        const Site& tap = A_ALONG_DEPTH ? depth : row;
        copy_pixels<GATHER_RANK>(to, a.map, offset + tap.offset + skipped, pixel.position, pixel.offset, tap.position);
    } else {
        const Site site = row + depth;
        const int start = A_SHIFTED ? (site.position[0] + origin.position[0]) & -4 : site.position[0];  // whole 16 bytes
        copy_box(to, a.map, start + skipped, site.position[1], offset + site.offset);
    }
}

// Each block that shares B copies its share of the lines of every box.
DEVICE void copy_b(const Boxes& b, const Ring& stage, int column, const Site& depth, int offset) {
    const int line = cluster_rank() % SHARE_B * ((B_ALONG_DEPTH ? B_ROWS : BOX) / SHARE_B);
    UNROLL for (int box = 0; box < (B_ALONG_DEPTH ? 1 : B_ROWS / BOX); ++box) {
        const int x = B_ALONG_DEPTH ? depth.position[0] : column + box * BOX, y = B_ALONG_DEPTH ? column : depth.position[1];
        UNROLL for (int part = 0; part < B_PARTS; ++part)
            copy_box(stage.in_b(part, box * BOX + line), b.map, x + part * B_PART_DEPTH, y + line, offset + depth.offset + part * b.low);
    }
}

// Fills the ring for PASSES passes over each tile's depth. copy_rows(stage, line, row, depth, offset) fetches one box of rows;
// SHARERS blocks divide those boxes among them. Several warps that took steps in turn would be slower: a later step's
// boxes would get ahead of those that the consumers wait for.
template <int PASSES, int COPIED_BYTES, int SHARERS, class CopyRows>
DEVICE void produce(const Args& args, Ring ring, CopyRows copy_rows) {
    constexpr int BOXES = BLOCK_ROWS / A_BOX_ROWS / SHARERS;
    const int first_line = cluster_rank() % SHARERS * BOXES * A_BOX_ROWS;
    bool is_first = true;
    for_my_tiles(args, [&](const Place& place) {
        Site rows[BOXES];
        UNROLL for (int box = 0; box < BOXES; ++box) rows[box] = locate<A_ROW_DIGITS>(args.a.rows, place.row + first_line + box * A_BOX_ROWS);
        NO_UNROLL for (int pass = 0; pass < PASSES; ++pass)
            NO_UNROLL for (int depth = place.first_depth; depth < place.end_depth; depth += BOX, ring.advance()) {
                const Site a = locate<A_DEPTH_DIGITS>(args.a.columns, depth), b = locate<B_DEPTH_DIGITS>(args.b.columns, depth);
                if (is_first) await_predecessor();
                is_first = false;
                ring.empty().wait(ring.parity ^ 1);
                if (elected()) {
                    ring.full().expect(COPIED_BYTES);
                    UNROLL for (int box = 0; box < BOXES; ++box)
                        copy_rows(ring, first_line + box * A_BOX_ROWS, rows[box], a, offset_of(args.a, place, pass));
                    copy_b(args.b, ring, place.column, b, offset_of(args.b, place, pass));
                }
                __syncwarp();
            }
    });
    // A block must not end before the other's last arrivals have reached it, and those can queue behind stores.
    if constexpr (CLUSTER > 1)
        NO_UNROLL for (int stage = 0; stage < STAGES; ++stage, ring.advance()) ring.empty().wait(ring.parity ^ 1);
}

// The middle of F(2,3)'s output transform with two sets of sums: see product.hip.
DEVICE void add_and_subtract(GroupSums* sums) {
    UNROLL for (int i = 0; i < GroupSums::COUNT; ++i) {
        const float p0 = sums[0].at[i], p1 = sums[1].at[i];
        sums[0].at[i] = p0 + p1, sums[1].at[i] = p0 - p1;
    }
}

// What a kernel adds: the producer's work, and a consumer's sums for one tile.
DEVICE void fill_ring(const Args& args, Ring ring);
DEVICE void multiply_tile(const Args& args, const Place& place, Ring& ring, int first_row, GroupSums (&sums)[ROW_TILES][OUTPUTS]);

DEVICE void consume(const Args& args, Ring ring, int consumer) {
    const int first_row = consumer * ROW_TILES * BOX;
    const Slab slab{static_cast<Out*>(__cvta_shared_to_generic(ring.slab(consumer))), consumer};
    for_my_tiles(args, [&](const Place& place) {
        const auto destination = [&](int tile) {
            int run = place.row + first_row + tile * BOX;
            const int in_run = take_digit(run, args.padded_run), end = lesser((run + 1) * args.run, args.rows);
            return Destination(args.output, place, run * args.run + in_run, end, args.schedule.columns);
        };
        if constexpr (HAS_RESIDUAL)
            UNROLL for (int tile = 0; tile < ROW_TILES; ++tile) prefetch_residual(args.output.epilogue, destination(tile));
        GroupSums sums[ROW_TILES][OUTPUTS] = {};
        multiply_tile(args, place, ring, first_row, sums);
        UNROLL for (int tile = 0; tile < ROW_TILES; ++tile) store_sums(args.output, place, destination(tile), sums[tile], slab);
    });
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT_BLOCKS)
#if SHARE_A * SHARE_B > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
void KERNEL_NAME(const __grid_constant__ Args args) {
    extern __shared__ char dynamic_shared[];
    Ring ring{(shared_address(dynamic_shared) + 1023) & ~1023u};  // the swizzle repeats every 1024 bytes
    const int warp = __shfl_sync(~0u, wave_index(), 0);
    if (thread_index() < STAGES) {
        const Ring mine{ring.shared, thread_index()};
        mine.full().initialise(1);
        mine.empty().initialise(CONSUMERS * CLUSTER);
        Barrier::publish();
    } else if (thread_index() == WAVE_SIZE) {
        prefetch(args.a.map);
        prefetch(args.b.map);
    }
    cluster_barrier();

    if (warp < 4) {
        give_up_registers<PRODUCER_REGISTERS>();
        if (warp == 0) fill_ring(args, ring);
    } else {
        claim_registers<CONSUMER_REGISTERS>();
        await_predecessor();
        allow_successor();
        consume(args, ring, warp / 4 - 1);
    }
}
