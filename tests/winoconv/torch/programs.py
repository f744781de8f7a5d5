"""Random programs around a few convolutions. A step takes the program and two of its values, and may add a value."""

import random
import threading

import numpy as np
import torch
from torch import nn
from torch.nn import functional

IMAGE = (8, 4, 4)  # of every value


def in_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def snake(p, a, b):
    rows, alpha = a.flatten(2), p.gain.view(1, -1, 1)
    return p.row(rows + (alpha + 1e-9).reciprocal() * torch.sin(alpha * rows).pow(2)).unflatten(2, IMAGE[1:])


def rms_on_the_last_axis(p, a, b):
    x = a.movedim(1, -1)
    return (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * p.gain).movedim(-1, 1)


def frames_after_a_video(p, videos):
    """PyTorch's 3-D convolution in fp64, unlike its others, would not keep channels last."""
    return p.cube(videos.transpose(1, 2).contiguous()).transpose(1, 2)


def through_videos(p, a, b):
    """The frames are a copy in eager PyTorch, and could be a view of a channels-last video."""
    videos = frames_after_a_video(p, p.same(torch.cat([a, b])).unflatten(0, (2, -1)))
    p.kept = videos[: len(a), 0]
    return p.point(frames := videos.flatten(0, 1))[: len(a)].mul_(frames.sub_(1)[: len(a)])


def between_rows(above, below):
    """Only the first row above, and the last below, make it a padding."""
    return lambda p, a, b: p.valid(functional.pad(torch.cat([*above(a, b), a, *below(a, b)], 2), (1, 1)))


def keep(p, a, b):
    p.kept = a


def write_through_numpy(p, a, b):
    a.numpy()[0] *= -1


def write_through_an_old_array(p, a, b):
    p.array[:, 1] += 1


def hand_to_numpy(p, a, b):
    p.array = np.asarray(a)


def write_through_dlpack(p, a, b):
    torch.from_dlpack(torch.utils.dlpack.to_dlpack(a)).mul_(0.5)


def assign_a_slice(p, a, b):
    a[:, 2:5] = b[:, :3].clone()


def assign_data(p, a, b):
    a.data = b * 0.5


def edit_a_weight(p, a, b):
    p.same.weight.data.neg_()


def edit_a_norm(p, a, b):
    p.norm.weight.add_(0.25)


def catch_an_error(p, a, b):
    try:
        return p.same(functional.silu(a)[:, :3])
    except RuntimeError:
        return functional.relu(b)


def augmented_sum(p, a, b):
    h = p.same(a)
    h += b
    h /= 2
    return h


FUSIBLE = {
    "3x3": lambda p, a, b: p.same(a),
    "1x1": lambda p, a, b: p.point(a),
    "function": lambda p, a, b: functional.conv2d(a, p.same.weight * 0.5, padding=1),
    "pad": lambda p, a, b: p.valid(functional.pad(a, (2, 0, 1, 1))),
    "reflect": lambda p, a, b: p.valid(functional.pad(a, (1, 1, 1, 1), mode="reflect")),
    "upsample": lambda p, a, b: p.halving(functional.interpolate(a, scale_factor=2)),
    "cat": lambda p, a, b: p.joining(torch.cat([a, b], 1)),
    "cat of one": lambda p, a, b: torch.cat([a], 1),
    "videos": through_videos,
    "one video": lambda p, a, b: frames_after_a_video(p, a.view(1, -1, *IMAGE)).reshape(a.shape),
    "cached rows": lambda p, a, b: p.valid(functional.pad(torch.cat([b[:, :, -2:].clone(), a], 2), (1, 1))),
    "edge rows": between_rows(lambda a, b: [a[:, :, :1]], lambda a, b: [a[:, :, -1:].repeat(1, 1, 1, 1)]),
    "first row twice": between_rows(lambda a, b: [a.narrow(2, 0, 1).repeat(1, 1, 2, 1)], lambda a, b: []),
    "other rows": between_rows(lambda a, b: [a[:, :, -1:]], lambda a, b: [a[:, :, 3:]]),
    "another's rows": between_rows(lambda a, b: [b[:, :, :1]] * 2, lambda a, b: []),
    "a row's first pixel": between_rows(lambda a, b: [a[:, :, :1, :1].repeat(1, 1, 2, 4)], lambda a, b: []),
    "group norm": lambda p, a, b: p.norm(a),
    "normalize": lambda p, a, b: functional.normalize(a, dim=1) * 2.0 * p.gain.view(-1, 1, 1) + 0.0,
    "rms": rms_on_the_last_axis,
    "snake": snake,
    "silu": lambda p, a, b: functional.silu(a),
    "swish": lambda p, a, b: a * torch.sigmoid(a),
    "leaky": lambda p, a, b: functional.leaky_relu(a, 0.2),
    "clamp": lambda p, a, b: a.clamp(-1, 1),
    "sum": lambda p, a, b: a + b,
    "scaled sum": lambda p, a, b: b + 0.2 * a,
    "augmented sum": augmented_sum,
    "bias per image": lambda p, a, b: a + p.shift[:, :, None, None],
    "dropout": lambda p, a, b: functional.dropout(a, 0.5, training=False),
    "cast": lambda p, a, b: a.to(torch.float64).type_as(b),
    "contiguous": lambda p, a, b: a.contiguous(),
    "clone": lambda p, a, b: a.clone(),
}
AWKWARD = {
    "silu_": lambda p, a, b: functional.silu(a, inplace=True),
    "relu_": lambda p, a, b: a.relu_(),
    "add_": lambda p, a, b: a.add_(b.clone()),
    "mul_": lambda p, a, b: a.mul_(0.5),
    "sub_": lambda p, a, b: a.sub_(1),
    "out": lambda p, a, b: torch.add(b.clone(), 1, out=a),
    "alias": lambda p, a, b: a[...],
    "view": lambda p, a, b: a.view(-1, *IMAGE),
    "list of positions": lambda p, a, b: a[list(range(len(a)))],
    "tuple of positions": lambda p, a, b: a[:, (7, 6, 5, 4, 3, 2, 1, 0)],
    "detach": lambda p, a, b: a.detach(),
    "transpose": lambda p, a, b: a.transpose(2, 3),
    "as attention leaves it": lambda p, a, b: a.flatten(2).mT.contiguous().mT.reshape(a.shape),
    "channels last": lambda p, a, b: a.contiguous(memory_format=torch.channels_last),
    "transpose in place": lambda p, a, b: a.transpose_(2, 3),
    "write to a view": lambda p, a, b: a[:, 1:3].mul_(-1) is None or a,
    "assign a slice": assign_a_slice,
    "assign data": assign_data,
    "write through data": lambda p, a, b: a.data.add_(1),
    "write through NumPy": write_through_numpy,
    "hand to NumPy": hand_to_numpy,
    "write through an old array": write_through_an_old_array,
    "from NumPy": lambda p, a, b: torch.from_numpy(p.array),
    "write through DLPack": write_through_dlpack,
    "keep": keep,
    "use what was kept": lambda p, a, b: a + p.kept,
    "branch": lambda p, a, b: a if a[0, 0, 0, 0] > b.mean() else -b,
    "catch an error": catch_an_error,
    "read in a thread": lambda p, a, b: in_a_thread(lambda: a * 2 + b),
    "edit a weight": edit_a_weight,
    "edit a norm": edit_a_norm,
    "unknown": lambda p, a, b: torch.cumsum(a, 2) / 4,
}
STEPS = FUSIBLE | AWKWARD


class Program(nn.Module):
    """Most steps work on the latest value and then forget it, as a model's do, so that chains form."""

    def __init__(self, seed, batch, length=14):
        super().__init__()
        self.same, self.valid, self.point = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3), nn.Conv2d(8, 8, 1)
        self.halving, self.joining = nn.Conv2d(8, 8, 3, stride=2, padding=1), nn.Conv2d(16, 8, 1)
        self.row, self.norm = nn.Conv1d(8, 8, 3, padding=1), nn.GroupNorm(2, 8)
        self.cube = nn.Conv3d(8, 8, 1)
        self.gain, self.shift = nn.Parameter(torch.rand(8) + 0.5), nn.Parameter(torch.randn(batch, 8))
        choose = random.Random(seed)
        self.steps = [
            (
                choose.choice(list(AWKWARD if choose.random() < 0.3 else FUSIBLE)),
                *(0 if choose.random() < share else choose.randrange(100) for share in (0.8, 0)),
                choose.random() < 0.7,
            )
            for _ in range(length)
        ]

    def change(self, seed):
        """One step: its operation, an operand, or only whether that is forgotten."""
        choose = random.Random(-seed)
        name, first, second, forgets = self.steps[index := choose.randrange(len(self.steps))]
        other = choose.choice(list(STEPS))
        options = (
            (other, first, second, forgets),
            (name, first + 1, second, forgets),
            (name, first, second, not forgets),
        )
        self.steps[index] = choose.choice(options)

    def forward(self, x):
        self.kept, self.array, values = x, np.ones(x.shape), [self.same(x), x]
        for name, first, second, forgets in self.steps:
            first, second = first % len(values), second % len(values)
            result = STEPS[name](self, values[first], values[second])
            if result is not None:
                values = [result, *values[:first], *values[first + forgets :]]
            del result
        return [*values, self.kept, x]
