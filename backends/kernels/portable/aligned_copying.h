// The aligned main loop where hardware copies to LDS by itself, as NVIDIA's does from sm_80 on. No register holds a
// piece on its way, so that several steps can be under way, and there is room to read fragments a whole slice ahead.
//
//     for each step of DEPTH, and each slice of it:
//         before the last slice: await the next step's copies, then a barrier
//         read the next slice's fragments
//         multiply this slice, and between the products start the copies of the step STAGES - 1 later
//
// Defines  STAGES, at least 3.
// Assumes  both operands run along the depth, and neither is transformed.
#include "aligned_loop.h"

#if STAGES > 2

template <class A, class B>
struct CopyingPass {
    static constexpr int STAGE = A::SIZE + B::SIZE, PIECES = A::COUNT + B::COUNT, SLICES = DEPTH / TILE_DEPTH;
    static_assert(SLICES % 2 == 0);

    const A& a;
    const B& b;
    T* lds;
    int depth, end_depth;  // of the step that is copied next, and of the pass
    Step a_step, b_step;
    Copies<STAGES, PIECES> copies;
    Operand left[2][ROW_TILES], right[2][COLUMN_TILES];

    DEVICE CopyingPass(const A& a, const B& b, const Place& place, T* lds)
        : a(a), b(b), lds(lds), depth(place.first_depth), end_depth(place.end_depth) {}

    DEVICE void add_to(Sums& sums) {
        UNROLL for (int stage = 0; stage < STAGES - 1; ++stage) {
            aim();
            UNROLL for (int piece = 0; piece < PIECES; ++piece) copy(piece, lds + stage * STAGE);
            copies.commit();
        }
        T *now = lds, *vacant = lds + (STAGES - 1) * STAGE;
        await_step();
        read(now, 0);
        NO_UNROLL do {
            T* next = now == lds + (STAGES - 1) * STAGE ? lds : now + STAGE;
            aim();
            UNROLL for (int slice = 0; slice < SLICES; ++slice) {
                if (slice + 1 == SLICES) copies.commit(), await_step();
                read(slice + 1 == SLICES ? next : now, (slice + 1) % SLICES);
                multiply_slice(sums, slice, vacant);
            }
            vacant = now, now = next;
        } while (depth < end_depth + (STAGES - 1) * DEPTH);
        copies.template await<0>();
        barrier();
    }

    // Chooses the step that `copy` takes. Past the end it is zeros.
    DEVICE void aim() {
        const int existing = lesser(depth, end_depth - DEPTH);
        a_step = a.step_at(existing, depth < end_depth), b_step = b.step_at(existing, depth < end_depth);
        depth += DEPTH;
    }

    DEVICE void copy(int piece, T* stage) {
        if (piece < A::COUNT) a.copy(piece, a_step, stage, copies);
        else b.copy(piece - A::COUNT, b_step, stage + A::SIZE, copies);
    }

    DEVICE void await_step() {
        copies.template await<STAGES - 2>();
        barrier();
    }

    DEVICE void read(const T* stage, int slice) {
        UNROLL for (int i = 0; i < ROW_TILES; ++i) left[slice % 2][i] = left_operand(stage, i, slice);
        UNROLL for (int j = 0; j < COLUMN_TILES; ++j) right[slice % 2][j] = right_operand(stage + A::SIZE, j, slice);
    }

    DEVICE void multiply_slice(Sums& sums, int slice, T* vacant) {
        constexpr int TURNS = (SLICES - 1) * ROW_TILES;  // that copy
        UNROLL for (int i = 0; i < ROW_TILES; ++i) {
            UNROLL for (int j = 0; j < COLUMN_TILES; ++j) add_tile_product(sums[i][j], left[slice % 2][i], right[slice % 2][j]);
            const int turn = slice * ROW_TILES + i;
            UNROLL for (int piece = 0; piece < PIECES; ++piece)
                if (piece * TURNS / PIECES == turn) copy(piece, vacant);
        }
    }
};

#endif
