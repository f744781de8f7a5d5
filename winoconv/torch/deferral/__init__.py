"""Finds the operations around each convolution of an eager program, by putting them off until a result is needed.

scope.py        sees every operation of one call of a model
agenda.py       decides which are put off, and keeps the program's order where it matters
rules.py        what each becomes: a `Node` (node.py), behind a `Placeholder`
strides.py      the strides that the program must see
patterns.py     norms, activations and padding, however they are spelt
chains.py       the prologue before a convolution, and the epilogue after it
evaluation.py   computes nodes: fused where a chain was found, and otherwise by PyTorch
tape.py         what a call did (recorder.py), which the next like it only repeats (playback.py, straight_code.py)
spares.py       lets a placeholder serve again while a tape is followed
"""
