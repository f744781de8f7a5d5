// The filter of a transposed convolution that equals nearest upsampling before this one. On each axis it reverses the
// taps and adds each `factor` in a row. A thread takes one channel of one filter, and the result has its filters last.
#include "prelude.h"

struct Axis {
    int taps, factor;
    i64 stride;
};

struct Args {
    const T* w;
    T* out;
    Axis axes[3];
    i64 filter_stride, channel_stride;
    Divisor filters;
    int pairs;
    i64 first_block;
};

DEVICE int merged_taps(const Axis& axis) { return axis.taps + axis.factor - 1; }

// The old taps of a merged one are those from `first_tap` up to `end_tap`.
DEVICE int first_tap(const Axis& axis, int merged) { return merged < axis.taps ? axis.taps - 1 - merged : 0; }

DEVICE int end_tap(const Axis& axis, int merged) { return merged < axis.factor ? axis.taps : merged_taps(axis) - merged; }

KERNEL(1) {
    int channel = int((args.first_block + block_index()) * THREADS) + thread_index();
    if (channel >= args.pairs) return;
    const int filter = take_digit(channel, args.filters);
    const Axis deep = args.axes[0], down = args.axes[1], across = args.axes[2];
    const T* w = args.w + filter * args.filter_stride + channel * args.channel_stride;
    T* out = args.out + i64(channel) * merged_taps(deep) * merged_taps(down) * merged_taps(across) * args.filters.value;
    for (int d = 0; d < merged_taps(deep); ++d)
        for (int h = 0; h < merged_taps(down); ++h)
            for (int a = 0; a < merged_taps(across); ++a, out += args.filters.value) {
                Sum sum = 0;
                for (int z = first_tap(deep, d); z < end_tap(deep, d); ++z)
                    for (int y = first_tap(down, h); y < end_tap(down, h); ++y)
                        for (int x = first_tap(across, a); x < end_tap(across, a); ++x)
                            sum += convert<Sum>(w[z * deep.stride + y * down.stride + x * across.stride]);
                out[filter] = convert<T>(sum);
            }
}
