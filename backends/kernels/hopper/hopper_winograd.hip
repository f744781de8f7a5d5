// Fused F(2,3) along the width on Hopper's schedule. The image is transformed on its way from shared memory to the
// registers that wgmma multiplies; only the filters are transformed beforehand.
//
// Reads    A row is a tile, and a stage holds its first and its second pixel in two boxes. Its other two pixels are the
//          next row's, so a box has one row more than the block, and each line of the image ends in a spare tile.
//          Two sets of sums cannot take four products at once: each of two passes over the depth takes two.
// Defines  BT, whose rows come in the order of product.hip's four products.
#include "hopper_pipeline.h"

static_assert(A_PARTS == 2 && B_PARTS == 2 && OUTPUTS == 2 && ROW_TILES == 1);
constexpr int POINTS = 4, COPIED_BYTES = A_PARTS * ((BLOCK_ROWS + 1) * LINE_BYTES + B_BYTES);
constexpr int SLICES_AT_ONCE = 2;  // while these are multiplied, the next are transformed

DEVICE void fill_ring(const Args& args, Ring ring) {
    const Boxes& a = args.a;
    produce<2, COPIED_BYTES, 1>(args, ring, [&](const Ring& stage, int, const Site& row, Site tap, int offset) {
        const Site pixel = row + Site{0, {a.origin[0], a.origin[1], a.origin[2]}};
        UNROLL for (int part = 0; part < A_PARTS; ++part, ++tap.position[0]) {
            if (SHARE_A == 1 || part == cluster_rank())  // blocks that share the rows copy one box each
                copy_pixels<GATHER_RANK>(stage.in_a(part, 0), a.map, offset + tap.offset, pixel.position, pixel.offset, tap.position);
        }
    });
}

// The sum over i of weights[i] * pixel(i), in 16-bit arithmetic. With two weights of ±1/2 it is rounded only once.
template <class Pixel>
DEVICE Words<4> transformed(const float (&weights)[POINTS], Pixel pixel) {
    Words<4> total;
    bool first = true;
    UNROLL for (int i = 0; i < POINTS; ++i) {
        if (weights[i] == 0) continue;
        const u32 weight = round_pair(T{}, weights[i], weights[i]);
        UNROLL for (int e = 0; e < 4; ++e)
            total.at[e] = first ? pair_product(pixel(i).at[e], weight) : pair_fma(pixel(i).at[e], weight, total.at[e]);
        first = false;
    }
    return total;
}

template <int PASS>
DEVICE void accumulate(GroupSums* sums, Ring& ring, int first_row, int steps) {
    constexpr float bt[POINTS][POINTS] = {BT};
    const int row = first_row + GroupSums::warp_row() + lane_index() % 16;
    Ring previous = ring;
    sums[0].pin(), sums[1].pin();
    NO_UNROLL for (int step = 0; step < steps; ++step) {
        ring.full().wait(ring.parity);
        UNROLL for (int first = 0; first < BOX / 16; first += SLICES_AT_ONCE) {
            Words<4> tiles[SLICES_AT_ONCE][2];
            UNROLL for (int s = 0; s < SLICES_AT_ONCE; ++s) {
                Words<4> pixels[POINTS];
                UNROLL for (int i = 0; i < POINTS; ++i) {
                    if (bt[2 * PASS][i] == 0 && bt[2 * PASS + 1][i] == 0) continue;
                    pixels[i] = load_fragment(ring.a(i % 2), row + i / 2, first + s);
                }
                UNROLL for (int o = 0; o < 2; ++o) {
                    tiles[s][o] = transformed(bt[2 * PASS + o], [&](int i) { return pixels[i]; });
                    pin(tiles[s][o]);
                }
            }
            begin_products();
            UNROLL for (int s = 0; s < SLICES_AT_ONCE; ++s)
                UNROLL for (int o = 0; o < 2; ++o) sums[o].multiply(tiles[s][o], descriptor<B_ALONG_DEPTH>(ring.b(o), first + s));
            commit_products();
            await_products<1>();
            if (first == 0 && step > 0) previous.release();
        }
        previous = ring;
        ring.advance();
    }
    await_products<0>();
    previous.release();
    sums[0].pin(), sums[1].pin();
}

DEVICE void multiply_tile(const Args&, const Place& place, Ring& ring, int first_row, GroupSums (&sums)[ROW_TILES][OUTPUTS]) {
    const int steps = (place.end_depth - place.first_depth) / BOX;
    accumulate<0>(sums[0], ring, first_row, steps);
    add_and_subtract(sums[0]);
    accumulate<1>(sums[0], ring, first_row, steps);
}
