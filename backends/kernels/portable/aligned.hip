// The batched matrix product out = A B^T for aligned 16-bit operands: product.hip's job, with a loop that holds little
// besides matrix instructions. It is also fused Winograd, F(2,3) or F(2x2,3x3), on filters that a pass has transformed.
//
// Threads  aligned_loop.h has the loop, or with more than two STAGES aligned_copying.h; aligned_panel.h the operands' way to it.
// Defines  A_FORM and B_FORM. RANK is how many axes have Winograd tiles. With tiles, the operands' elements are windows,
//          and each point of a window takes one pass over the depth. With TRANSFORMS, A's windows are the image's own
//          pixels, and row p of BT, which has two entries, is BT_WEIGHTS[p] at the pixels BT_PIXELS[p].
//          SLAB_COLUMNS of the block leave through LDS at a time.
#include "aligned_copying.h"

struct Args {
    Matrix a, b;
    Output output;
    Schedule schedule;
    i64 first_block;
};

constexpr int SETS = 1 << RANK;  // of sums: one for each output of a tile, across and then down
constexpr int A_TERMS = TRANSFORMS ? 1 << RANK : 1;
using A = AlignedPanel<Form<A_FORM>, BLOCK_ROWS, A_TERMS>;
using B = AlignedPanel<Form<B_FORM>, BLOCK_COLUMNS>;
#if STAGES > 2
using OnePass = CopyingPass<A, B>;
#else
using OnePass = Pass<A, B>;
#endif
constexpr int LDS_BYTES = STAGES * OnePass::STAGE * sizeof(T);

// F(2,3)'s products p0 to p3 give the outputs p0 + p1 + p2 and p0 - p1 + p3. So two sets of sums take the early points,
// p0 and p1, are replaced by their sum and difference, and then take the late ones. Such a pair of passes is a round.
struct Round {
    bool late_across, late_down;
};

// In two dimensions every product must still meet the butterflies that it needs, and no others. Those of the first
// round need none across, so they are given its inverse beforehand:
//
//     round 0: late across, early down    then half a butterfly across, which is its inverse
//     round 1: early across, early down   then a butterfly down
//     round 2: early across, late down    then a butterfly across
//     round 3: late across, late down
DEVICE Round round_of(int index) { return RANK == 2 ? Round{index % 3 == 0, index >= 2} : Round{index == 1, false}; }

// Replaces two tiles by their sum and their difference, times `gain`. In this order it needs no other register.
DEVICE void butterfly(HeldSums& first, HeldSums& second, Sum gain) {
    TileSums a = bit_cast<TileSums>(first), b = bit_cast<TileSums>(second);
    UNROLL for (int e = 0; e < TILE_SUMS; ++e) {
        a.at[e] *= gain;
        b.at[e] = a.at[e] - gain * b.at[e];
        a.at[e] = 2 * a.at[e] - b.at[e];
    }
    first = bit_cast<HeldSums>(a), second = bit_cast<HeldSums>(b);
}

// The same for all sets that are DISTANCE apart: 1 across, and 2 down.
template <int DISTANCE>
DEVICE void butterflies(Sums (&sets)[SETS], Sum gain) {
    UNROLL for (int set = 0; set < SETS; ++set) {
        if (set & DISTANCE) continue;
        UNROLL for (int i = 0; i < ROW_TILES; ++i)
            UNROLL for (int j = 0; j < COLUMN_TILES; ++j) butterfly(sets[set][i][j], sets[set + DISTANCE][i][j], gain);
    }
}

// With one axis, round 0 has a butterfly too: it leaves the zeros as they are, and a branch would cost registers.
DEVICE void begin_round(Sums (&sets)[SETS], int index) {
    if constexpr (RANK == 1) {
        butterflies<1>(sets, 1);
    } else if constexpr (RANK == 2) {
        if (index == 2) butterflies<2>(sets, 1);
        if (index % 2 == 1) butterflies<1>(sets, index == 1 ? 0.5f : 1);
    }
}

// The point of a window that a set of sums takes in a round.
DEVICE Term point_of(Round round, int set) { return {2 * round.late_across + set % 2, 2 * round.late_down + set / 2, 1}; }

// Term t of that point of the image's transform.
DEVICE Term term_of(Round round, int set, int t) {
#if TRANSFORMS
    constexpr int pixels[4][2] = {BT_PIXELS};
    constexpr float weights[4][2] = {BT_WEIGHTS};
    const auto entry = [](const auto& table, bool late, int output, int i) { return late ? +table[2 + output][i] : +table[output][i]; };
    Term term = {entry(pixels, round.late_across, set % 2, t % 2), 0, entry(weights, round.late_across, set % 2, t % 2)};
    if constexpr (RANK == 2) {
        term.down = entry(pixels, round.late_down, set / 2, t / 2);
        term.weight *= entry(weights, round.late_down, set / 2, t / 2);
    }
    return term;
#else
    return point_of(round, set);
#endif
}

// A band's sums leave in parts, so that the slabs take no more LDS than the stages.
DEVICE void store_sums(const Args& args, const Place& place, const Sums (&sets)[SETS], Sum* slabs) {
    using Part = SlabOf<SLAB_COLUMNS>;
    static_assert(OUTPUTS * Part::SIZE * sizeof(Sum) <= LDS_BYTES);
    UNROLL for (int down = 0; down < SETS / OUTPUTS; ++down)
        UNROLL for (int band = 0; band < ROW_TILES; ++band)
            UNROLL for (int column = 0; column < BLOCK_COLUMNS; column += SLAB_COLUMNS) {
                UNROLL for (int o = 0; o < OUTPUTS; ++o) {
                    TileSums tiles[COLUMN_TILES];
                    UNROLL for (int j = 0; j < COLUMN_TILES; ++j) tiles[j] = bit_cast<TileSums>(sets[down * OUTPUTS + o][band][j]);
                    Part::fill(slabs + o * Part::SIZE, tiles + column / WAVE_COLUMNS / TILE);
                }
                lds_barrier();
                Place part = place;
                part.column += column;
                const auto sums = [&](int o, int index) { return load<Part::VECTOR>(slabs + o * Part::SIZE + index); };
                Part::drain(args.output, args.schedule, part, band, sums, down);
                lds_barrier();
            }
}

// One pass: adds the product of a set's point in this round. `turn` differs from pass to pass.
DEVICE void add_point(const Args& args, const Place& place, Round round, int set, int turn, Sums& sums, T* lds) {
    const Schedule& schedule = args.schedule;
    Term terms[A_TERMS];
    UNROLL for (int t = 0; t < A_TERMS; ++t) terms[t] = term_of(round, set, t);
    A a;
    B b;
    if constexpr (Form<A_FORM>::BOUNDS > 0) a.find_padding(reread(args, 3 * turn).a, place.row, schedule.rows, schedule.depth, terms);
    a.locate_pieces(reread(args, 3 * turn + 1).a, place, place.row, schedule.rows, schedule.depth, terms);
    b.locate_pieces(reread(args, 3 * turn + 2).b, place, place.column, schedule.columns, schedule.depth, {point_of(round, set)});
    OnePass(a, b, place, lds).add_to(sums);
}

#if TARGET_AMD && !SIMULATED  // the registers must leave room for a second wave on each SIMD
extern "C" __attribute__((global, amdgpu_waves_per_eu(2))) void KERNEL_NAME(const Args args);
#endif

KERNEL(RESIDENT_BLOCKS) {
    LARGE_SHARED(lds, LDS_BYTES);
    const Place place = place_of<BLOCK_ROWS, BLOCK_COLUMNS>(args.schedule, int(args.first_block) + block_index());
    Sums sets[SETS] = {};
    NO_UNROLL for (int index = 0; index < SETS; ++index) {
        begin_round(sets, index);
        UNROLL for (int set = 0; set < SETS; ++set)
            add_point(args, place, round_of(index), set, index * SETS + set, sets[set], reinterpret_cast<T*>(lds));
    }
    store_sums(reread(args, -1), place, sets, reinterpret_cast<Sum*>(lds));
}
