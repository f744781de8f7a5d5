// The aligned main loop: one pass over a block's depth.
//
//     for each step of DEPTH:
//         barrier
//         multiply this step out of one stage of LDS, and between the products, piece by piece:
//             write the next step from registers to the other stage
//             load a later step into those registers
//
// Defines  STEPS_AHEAD, 1 or 2: for how many steps a load may be under way.
#include "aligned_panel.h"

// Whole vectors: sums that wait for their pass as single numbers would be copied to other registers, and spill.
struct HeldSums { Packed<Sum, TILE_SUMS> bits; };
using Sums = HeldSums[ROW_TILES][COLUMN_TILES];

// Where the elements of a tile lie, in a slice of TILE_DEPTH.
struct InTile {
    const T* tile;
    int slice;

    DEVICE const T* operator()(int row, int k) const { return tile + swizzled(row, slice * TILE_DEPTH + k); }
};

using Operand = decltype(gather_a<true>(InTile{}));  // a lane's fragment of either

// Those of a wave's tile i down and j across.
DEVICE Operand left_operand(const T* panel, int i, int slice) {
    return gather_a<true>(InTile{panel + (wave_row() + i * WAVE_ROWS * TILE) * DEPTH, slice});
}

DEVICE Operand right_operand(const T* panel, int j, int slice) {
    return gather_b<true>(InTile{panel + (wave_column() + j * WAVE_COLUMNS * TILE) * DEPTH, slice});
}

DEVICE void add_tile_product(HeldSums& held, Operand a, Operand b) {
    TileSums sums = bit_cast<TileSums>(held);
    multiply(sums, a, b);
    held = bit_cast<HeldSums>(sums);
}

template <class A, class B>
struct Pass {
    static constexpr int STAGE = A::SIZE + B::SIZE, PIECES = A::COUNT + B::COUNT;
    static constexpr int TURNS = DEPTH / TILE_DEPTH * ROW_TILES;  // rows of tiles that a wave multiplies in a step

    const A& a;
    const B& b;
    T* lds;
    int depth, end_depth;  // of the step that is written next, and of the pass
    Step a_step, b_step;   // that are loaded next
    typename A::Piece a_pieces[STEPS_AHEAD][A::COUNT];
    typename B::Piece b_pieces[STEPS_AHEAD][B::COUNT];
    Operand left[2], right[COLUMN_TILES];

    DEVICE Pass(const A& a, const B& b, const Place& place, T* lds)
        : a(a), b(b), lds(lds), depth(place.first_depth), end_depth(place.end_depth) {}

    // An odd count of steps is rounded up with one of zeros. A second way out of the loop would make the compiler copy
    // all the sums.
    DEVICE void add_to(Sums& sums) {
        UNROLL for (int ahead = 0; ahead < STEPS_AHEAD; ++ahead) {
            aim(ahead);
            UNROLL for (int piece = 0; piece < PIECES; ++piece) fetch(piece, ahead);
        }
        aim(STEPS_AHEAD);
        UNROLL for (int piece = 0; piece < PIECES; ++piece) stash(piece, 0), fetch(piece, 0);
        NO_UNROLL do {
            step<0>(sums);
            step<1>(sums);
        } while (depth < end_depth);
        lds_barrier();
    }

    // Chooses the step that `fetch` loads. Past the end it is zeros.
    DEVICE void aim(int steps_later) {
        const int wanted = depth + steps_later * DEPTH, existing = lesser(wanted, end_depth - DEPTH);
        a_step = a.step_at(existing, wanted < end_depth), b_step = b.step_at(existing, wanted < end_depth);
    }

    // Into the registers that feed this stage. Loads end in order, so the loop's waits for them are exact only if the
    // scheduler keeps that order.
    DEVICE void fetch(int piece, int stage) {
        const int slot = stage % STEPS_AHEAD;
        if (piece < A::COUNT) a_pieces[slot][piece] = a.fetch(piece, a_step);
        else b_pieces[slot][piece - A::COUNT] = b.fetch(piece - A::COUNT, b_step);
        schedule_apart();
    }

    DEVICE void stash(int piece, int stage) const {
        const int slot = stage % STEPS_AHEAD;
        if (piece < A::COUNT) a.stash(piece, a_pieces[slot][piece], lds + stage * STAGE);
        else b.stash(piece - A::COUNT, b_pieces[slot][piece - A::COUNT], lds + stage * STAGE + A::SIZE);
        schedule_apart();
    }

    DEVICE Operand read_a(int stage, int turn) const { return left_operand(lds + stage * STAGE, turn % ROW_TILES, turn / ROW_TILES); }
    DEVICE Operand read_b(int stage, int j, int slice) const { return right_operand(lds + stage * STAGE + A::SIZE, j, slice); }

    template <int NOW>
    DEVICE void step(Sums& sums) {
        lds_barrier();  // one is enough: the other stage is written next
        left[0] = read_a(NOW, 0);
        UNROLL for (int j = 0; j < COLUMN_TILES; ++j) right[j] = read_b(NOW, j, 0);
        schedule_apart();
        depth += DEPTH;
        aim(STEPS_AHEAD);  // while the first fragments arrive
        products_from<NOW, 0>(sums);
    }

    // Product INDEX of a step and all after it, each with its share of the other work. A's fragments are read one turn
    // ahead, and each of B's as soon as its registers are free. The last turn is left for the writes to end in.
    template <int NOW, int INDEX>
    DEVICE void products_from(Sums& sums) {
        constexpr int TURN = INDEX / COLUMN_TILES, I = TURN % ROW_TILES, J = INDEX % COLUMN_TILES;
        constexpr bool IS_LAST_TURN = TURN + 1 == TURNS;
        if constexpr (J == 0 && !IS_LAST_TURN) left[(TURN + 1) % 2] = read_a(NOW, TURN + 1);
        schedule_apart();
        add_tile_product(sums[I][J], left[TURN % 2], right[J]);
        if constexpr (I + 1 == ROW_TILES && !IS_LAST_TURN) right[J] = read_b(NOW, J, TURN / ROW_TILES + 1);
        schedule_apart();
        if constexpr (!IS_LAST_TURN) {
            UNROLL for (int move = moves_before(INDEX); move < moves_before(INDEX + 1); ++move) {
                if (move % 2 == 0) stash(move / 2, 1 - NOW);
                else fetch(move / 2, 1 - NOW);
            }
        }
        if constexpr (INDEX + 1 < TURNS * COLUMN_TILES) products_from<NOW, INDEX + 1>(sums);
    }

    // A piece takes two moves, its write and its load.
    static DEVICE constexpr int moves_before(int product) { return ceil_div(product * 2 * PIECES, (TURNS - 1) * COLUMN_TILES); }
};
