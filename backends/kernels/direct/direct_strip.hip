// Any forward convolution by plain multiply-adds, with the caches in place of LDS.
//
// Threads  One per strip and tile of FILTERS filters. Neighbours take neighbouring channels if CHANNELS_LAST, else
//          neighbouring strips.
// Defines  INDEX: a type that counts the threads. Y_RUN: outputs per store. BLOCKED: sums are deep.
//          CHANNELS, FILTER_COLUMNS, and w's strides FILTER_STEP and TAP_STEP. FILTER_ROWS, if not 0, unrolls the rows
//          of a small filter, so that all their loads are in flight together.
//          PHASES > 1: a strided data gradient, whose pixel has that many neighbouring outputs. Tap t of phase r is then
//          FIRST_TAP + r - PHASES * t of the filter's FILTER_TAPS.
//          SHIFTS_STRIPS: a row's strips start early, where a run of y does.
// Assumes  FILTERS divides a group's filters.
#include "direct_strip.h"

struct Args {
    Tensor x, w, y;
    Epilogue epilogue;
    Axis axes[3];
    Divisor strips, rows, planes, tiles, groups;
    int outputs, zero;  // of a row; 0
    i64 count, first_block;
};

constexpr int BLOCK_OF_PASSES = 256 / TAPS, OUTPUTS = PIXELS * PHASES;

// The run that starts at this output of a row. Only a shifted one can reach over the row's ends.
DEVICE void store_run(const Args& args, Result* row, int output, Vector<Sum, Y_RUN> run) {
    if (SHIFTS_STRIPS ? output >= 0 && output + Y_RUN <= args.outputs : output < args.outputs)
        store_result(args.epilogue, row + output * i64(Y_STEP), run);
    else if constexpr (SHIFTS_STRIPS)
        UNROLL for (int i = 0; i < Y_RUN; ++i)
            if (within(output + i, args.outputs)) store_result(args.epilogue, row + output + i, Vector<Sum, 1>{run.at[i]});
}

KERNEL(2) {
    const i64 thread = (args.first_block + block_index()) * THREADS + thread_index();
    if (thread >= args.count) return;
    INDEX index = thread;
    int tile, group;
    if (CHANNELS_LAST) tile = take_digit(index, args.tiles), group = take_digit(index, args.groups);
    const int strip = take_digit(index, args.strips), row = take_digit(index, args.rows);
    const int plane = take_digit(index, args.planes);
    if (!CHANNELS_LAST) tile = take_digit(index, args.tiles), group = take_digit(index, args.groups);
    const Axis &depth = args.axes[0], &height = args.axes[1], &width = args.axes[2];
    const auto y_row = [&] { return origin<Result>(args.y, index, group, tile * FILTERS) + plane * args.y.spatial[0] + row * args.y.spatial[1]; };
    const int column = strip * PIXELS - (SHIFTS_STRIPS ? reinterpret_cast<u64>(y_row()) / sizeof(Result) % Y_RUN / PHASES : 0);

    Sum sums[FILTERS][OUTPUTS] = {}, totals[FILTERS][OUTPUTS] = {};
    int passes = 0;
    const auto add_row = [&](const T* x_row, const T* w_row, int x_width) {
        NO_UNROLL for (int s = 0; s < FILTER_COLUMNS; s += TAPS) {
            const T *x = x_row, *w = w_row + s * i64(TAP_STEP);
            NO_UNROLL for (int c = 0; c < CHANNELS; ++c, x += args.x.channel, w += args.w.channel) {
                ++passes;
                // Bounds checks that are the same on every pass would each be kept in scalar registers, and spill.
                if (WINDOW_LOADS > 12) x_width += passes * args.zero;
                const Window window = load_window(x, input_position(width, column, s), x_width);
                UNROLL for (int t = 0; t < TAPS; ++t)
                    UNROLL for (int r = 0; r < PHASES; ++r) {
                        const int tap = PHASES > 1 ? FIRST_TAP + r - PHASES * t : t;
                        if (PHASES > 1 ? !within(tap, FILTER_TAPS) : FILTER_COLUMNS % TAPS && s + t >= FILTER_COLUMNS) continue;
                        UNROLL for (int f = 0; f < FILTERS; ++f) {
                            const Sum weight = convert<Sum>(w[f * i64(FILTER_STEP) + tap * i64(TAP_STEP)]);
                            UNROLL for (int p = 0; p < PIXELS; ++p) sums[f][p * PHASES + r] += window.at(p, t) * weight;
                        }
                    }
                if (BLOCKED && passes % BLOCK_OF_PASSES == 0) {
                    UNROLL for (int f = 0; f < FILTERS; ++f)
                        UNROLL for (int p = 0; p < OUTPUTS; ++p) totals[f][p] += sums[f][p], sums[f][p] = 0;
                }
            }
        }
    };

    NO_UNROLL for (int d = 0; d < depth.taps; ++d) {
        const int x_plane = input_position(depth, plane, d);
        if (!within(x_plane, depth.input)) continue;
        int x_row = input_position(height, row, 0);
        const T* x = origin<T>(args.x, index, group) + x_plane * args.x.spatial[0] + x_row * args.x.spatial[1];
        const T* w = origin<T>(args.w, tile * FILTERS, group) + d * args.w.spatial[0];
        const i64 x_step = height.dilation * args.x.spatial[1];
        if constexpr (FILTER_ROWS) {
            UNROLL for (int r = 0; r < FILTER_ROWS; ++r, x_row += height.dilation, x += x_step, w += args.w.spatial[1])
                add_row(x, w, within(x_row, height.input) ? width.input : 0);
        } else {
            NO_UNROLL for (int r = 0; r < height.taps; ++r, x_row += height.dilation, x += x_step, w += args.w.spatial[1])
                if (within(x_row, height.input)) add_row(x, w, width.input);
        }
    }

    Result* y = y_row();
    const int image = image_at(args.epilogue, y);
    UNROLL for (int f = 0; f < FILTERS; ++f, y += args.y.channel) {
        const auto channel = ChannelEpilogue::of(args.epilogue, image, (group * args.tiles.value + tile) * FILTERS + f);
        UNROLL for (int p = 0; p < OUTPUTS; p += Y_RUN) {
            Vector<Sum, Y_RUN> run;
            UNROLL for (int i = 0; i < Y_RUN; ++i) run.at[i] = channel(args.epilogue, BLOCKED ? sums[f][p + i] + totals[f][p + i] : sums[f][p + i]);
            store_run(args, y, column * PHASES + p, run);
        }
    }
}
