// The product out = A B^T of an fp32 A and a B that is narrowed already, on Hopper's schedule. A is narrowed on its way
// from shared memory to the registers that wgmma multiplies, so it may run either way in memory.
//
// Reads    Along the depth, A comes in two swizzled boxes of 32 values a line. Along the rows it comes in plain lines of
//          68, which spreads them over the banks and leaves room for A_SHIFTED: patches of a channels-first image, whose
//          lines start up to three values early so as to be aligned, and whose padding is applied here.
// Defines  B_PARTS 2 for high and low halves; PATCH_FORM; HEADROOM, as in product.hip.
#include "hopper_pipeline.h"
#include "narrowing.h"

static_assert(ROW_TILES == 1 && OUTPUTS == 1);
constexpr int SLICES = BOX / 16, LINE_VALUES = A_LINE_BYTES / sizeof(float);
using Wide = WideFragments<SLICES, 8, 2, 1, 4>;
using PatchForm = Form<PATCH_FORM>;

DEVICE void fill_ring(const Args& args, Ring ring) {
    produce<1, STAGE_BYTES, SHARE_A>(args, ring, [&](const Ring& stage, int line, const Site& row, const Site& depth, int offset) {
        UNROLL for (int part = 0; part < A_PARTS; ++part) copy_a(stage.in_a(part, line), args.a, row, depth, offset, part * LINE_VALUES);
    });
}

// A lane's two rows of A. A warpgroup's steps are one long chain, so what can be is worked out beside the products.
struct Rows {
    const Matrix& patches;
    Site sites[2];
    int start, misalignment;  // in values
    int shift = 0, outside = 0;  // of the coming step; a bit for each row that lies in the padding

    DEVICE Rows(const Args& args, const Place& place, int first_row) : patches(args.patches) {
        const int row = GroupSums::row(0), k = lane_index() % 4 * 2;
        start = first_row * LINE_VALUES + (A_ALONG_DEPTH ? row * LINE_VALUES + (k / 4 ^ row % 8) * 4 + k % 4 : k * LINE_VALUES + row);
        pin(start);
        if constexpr (A_SHIFTED) {
            int run = place.row + first_row;
            const int in_run = take_digit(run, args.padded_run), first = run * args.run + in_run;
            UNROLL for (int half = 0; half < 2; ++half) {
                sites[half] = row_site<PatchForm>(patches, first + GroupSums::row(half));
                UNROLL for (int axis = 0; axis < PatchForm::BOUNDS; ++axis) pin(sites[half].position[axis]);
            }
            misalignment = int(row_site<PatchForm>(patches, first).offset) + args.a.origin[0];
            pin(misalignment);
        }
    }

    DEVICE void prepare(int depth) {
        if constexpr (A_SHIFTED) {
            const Site tap = column_site<PatchForm>(patches, depth);
            shift = (misalignment + int(tap.offset)) & 3;
            outside = !inside<PatchForm>(patches, sites[0] + tap) | !inside<PatchForm>(patches, sites[1] + tap) << 1;
            pin(shift), pin(outside);
        }
    }

    DEVICE Wide load(const Ring& ring) const {
        const float* box = static_cast<const float*>(__cvta_shared_to_generic(ring.a(0)));
        Wide wide;
        ring.full().wait(ring.parity);
        UNROLL for (int s = 0; s < SLICES; ++s)
            UNROLL for (int e = 0; e < 8; e += 2) {
                const int row = 8 * Wide::row_of(e), k = 16 * s + e / 4 * 8;
                Vector<float, 2> pair;
                if constexpr (A_ALONG_DEPTH) {  // the swizzle turns a step along the line into an exclusive or
                    pair = ::load<2>(box + (start ^ k % LINE_VALUES) + (k / LINE_VALUES * (A_BYTES / 4) + row * LINE_VALUES));
                } else {
                    const float* mine = box + (start + shift);
                    pair = {mine[k * LINE_VALUES + row], mine[(k + 1) * LINE_VALUES + row]};
                }
                wide.slices[s].at[e] = pair.at[0], wide.slices[s].at[e + 1] = pair.at[1];
            }
        if (A_SHIFTED && __any_sync(~0u, outside))
            UNROLL for (int s = 0; s < SLICES; ++s)
                UNROLL for (int e = 0; e < 8; ++e) {
                    if (outside >> Wide::row_of(e) & 1) wide.slices[s].at[e] = 0;
                    pin(wide.slices[s].at[e]);  // keeps this a branch, which is seldom taken
                }
        return wide;
    }
};

// The small products come first, so that truncation costs them nothing.
DEVICE void start_step(GroupSums& sums, const Wide& wide, const int (&excess)[2], const Ring& ring, bool add) {
    Words<4> halves[SLICES][B_PARTS];
    UNROLL for (int s = 0; s < SLICES; ++s) {
        wide.narrow(s, excess, halves[s]);
        UNROLL for (int half = 0; half < B_PARTS; ++half) pin(halves[s][half]);
    }
    sums.pin();
    begin_products();
    UNROLL for (int part = B_PARTS - 1; part >= 0; --part)
        UNROLL for (int half = B_PARTS - 1 - part; half >= 0; --half)
            UNROLL for (int s = 0; s < SLICES; ++s, add = true) sums.multiply(halves[s][half], descriptor<B_ALONG_DEPTH>(ring.b(part), s), add);
    commit_products();
}

DEVICE void scale_rows(GroupSums& sums, int first_exponent, int second_exponent) {
    UNROLL for (int i = 0; i < GroupSums::COUNT; ++i) sums.at[i] *= power_of_two(Wide::row_of(i) ? second_exponent : first_exponent);
}

// Sums that stay in the matrix cores have the scale of their row's largest value so far. It gets some slack, so that it
// seldom has to change.
DEVICE void follow_peaks(GroupSums& sums, int (&excess)[2], const float (&peaks)[2]) {
    constexpr int SLACK = 4;
    const auto outgrows = [&](int half) { return excess_of(bit_cast<u32>(peaks[half]), HEADROOM) > excess[half]; };
    if (!__any_sync(~0u, outgrows(0) | outgrows(1))) return;
    int change[2];
    UNROLL for (int half = 0; half < 2; ++half) {
        const int needed = Wide::excess(peaks[half], HEADROOM);
        change[half] = needed > excess[half] ? needed + SLACK - excess[half] : 0;
        excess[half] += change[half];
    }
    scale_rows(sums, greater(-change[0], -126), greater(-change[1], -126));
}

// A warpgroup waits for each step's products, while the others narrow theirs. With halves, sums leave the matrix cores
// after every step, lest truncation show.
DEVICE void multiply_tile(const Args& args, const Place& place, Ring& ring, int first_row, GroupSums (&tile)[1][1]) {
    constexpr bool HAS_HALVES = B_PARTS == 2;
    Rows rows(args, place, first_row);
    GroupSums of_step = {}, &total = tile[0][0], &sums = HAS_HALVES ? of_step : total;
    int excess[2] = {excess_of(0, HEADROOM), excess_of(0, HEADROOM)};
    rows.prepare(place.first_depth);
    NO_UNROLL for (int depth = place.first_depth; depth < place.end_depth; depth += BOX) {
        const Wide wide = rows.load(ring);
        const float peaks[2] = {wide.own_peak(0), wide.own_peak(1)};
        if constexpr (HAS_HALVES) excess[0] = Wide::excess(peaks[0], HEADROOM), excess[1] = Wide::excess(peaks[1], HEADROOM);
        else follow_peaks(sums, excess, peaks);
        start_step(sums, wide, excess, ring, !HAS_HALVES);
        rows.prepare(depth + BOX);
        await_products<0>();
        sums.pin();
        ring.release();
        ring.advance();
        if constexpr (HAS_HALVES)
            UNROLL for (int i = 0; i < GroupSums::COUNT; ++i) total.at[i] += sums.at[i] * power_of_two(excess[Wide::row_of(i)] - HEADROOM);
    }
    if constexpr (!HAS_HALVES) scale_rows(total, excess[0] - HEADROOM, excess[1] - HEADROOM);
}
