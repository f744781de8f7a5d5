// The batched product out = A B^T of product.hip, on Hopper's schedule.
//
// Reads    Each operand through a tensor map: a plain one, whose third axis steps through taps and batches in units of
//          16 bytes, or, for A with GATHER_RANK > 0, an im2col map that gathers an image's patches and pads them.
//          fp32 comes in two parts of half the depth, rounded to TF32.
// Defines  OUTPUTS 2 applies F(2,3)'s output transform, as in product.hip.
#include "hopper_pipeline.h"

DEVICE void fill_ring(const Args& args, Ring ring) {
    produce<OUTPUTS == 2 ? 4 : 1, STAGE_BYTES, SHARE_A>(args, ring, [&](const Ring& stage, int line, const Site& row, const Site& depth, int offset) {
        UNROLL for (int part = 0; part < A_PARTS; ++part) copy_a(stage.in_a(part, line), args.a, row, depth, offset, part * BOX / A_PARTS);
    });
}

DEVICE void multiply_boxes(GroupSums& sums, u32 a, u32 b) {
    UNROLL for (int slice = 0; slice < BOX / 16; ++slice)
        sums.multiply(descriptor<A_ALONG_DEPTH>(a, slice), descriptor<B_ALONG_DEPTH>(b, slice));
}

// One step's products stay in flight while the next one's are issued.
DEVICE void accumulate(GroupSums (&sums)[ROW_TILES][OUTPUTS], int output, Ring& ring, int first_row, int steps) {
    Ring previous = ring;
    UNROLL for (int tile = 0; tile < ROW_TILES; ++tile) sums[tile][output].pin();
    NO_UNROLL for (int step = 0; step < steps; ++step) {
        ring.full().wait(ring.parity);
        begin_products();
        UNROLL for (int tile = 0; tile < ROW_TILES; ++tile)
            UNROLL for (int part = 0; part < A_PARTS; ++part)
                multiply_boxes(sums[tile][output], ring.a(part) + (first_row + tile * BOX) * LINE_BYTES, ring.b(part));
        commit_products();
        await_products<1>();
        if (step > 0) previous.release();
        previous = ring;
        ring.advance();
    }
    await_products<0>();
    previous.release();
    UNROLL for (int tile = 0; tile < ROW_TILES; ++tile) sums[tile][output].pin();
}

DEVICE void multiply_tile(const Args& args, const Place& place, Ring& ring, int first_row, GroupSums (&sums)[ROW_TILES][OUTPUTS]) {
    const int steps = (place.end_depth - place.first_depth) / BOX;
    accumulate(sums, 0, ring, first_row, steps);
#if OUTPUTS == 2
    accumulate(sums, 1, ring, first_row, steps);
    UNROLL for (int tile = 0; tile < ROW_TILES; ++tile) add_and_subtract(sums[tile]);
    accumulate(sums, 0, ring, first_row, steps);
    accumulate(sums, 1, ring, first_row, steps);
#endif
}
