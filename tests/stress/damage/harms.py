"""Ways to damage a file. Each takes its bytes and dice, and gives new bytes and what it did."""

import json
import re

_ODD_VALUES = [
    *(None, True, -1, 0, 1, 3, 1.5, 2**63, 10**30, 10**400, 1e308, float("nan")),
    *("", "a", "1", "..", "\0", "\ud800", "x" * 5000),
    *([], [0], [-1, -1], ["a"], [None], [[]], [[1], [1, 2]], [{}], {}, {"a": 1}),
]
_ODD_WORDS = [b"", b"0", b"-1", b"1", b"1e308", b"1e-320", b"1e999", b"nan", b"2147483648"]
_ODD_WORDS += [b"9" * 30, b"9" * 5000, b"a", b'"', b"\0", b"\xff", b"\n", b"{", "²".encode()]


def in_bytes(*marks, reach=96):
    """Anywhere, but mostly at either end, or within `reach` after a match of one of `marks`."""

    def harm(data, dice):
        starts = [x.start() for mark in marks for x in re.finditer(mark, data)]
        starts = starts if starts and dice.random() < 0.7 else [0, max(len(data) - reach, 0)]
        near = min(dice.choice(starts) + dice.randrange(reach), len(data) - 1)
        at = near if dice.random() < 0.7 and len(data) > reach else dice.randrange(len(data))
        return dice.choice(_IN_PLACE * 2 + _MOVING)(data, at, dice)

    return harm


def within(spans):
    """Only inside these pairs of offset and size."""

    def harm(data, dice):
        start, size = dice.choice(spans)
        at = dice.randrange(size if dice.random() < 0.5 else min(size, 48))
        changed, how = dice.choice(_IN_PLACE)(data[start : start + size], at, dice)
        return data[:start] + changed + data[start + size :], f"{how}, counting from {start}"

    return harm


def in_json(data, dice):
    """Another value, mostly of another type, or none at all."""
    if dice.random() < 0.1:
        return in_bytes()(data, dice)
    root = [json.loads(data)]
    holder, key = dice.choice(list(_places(root)))
    if holder is not root and dice.random() < 0.15:
        how = f"{key!r}: {holder.pop(key)!r:.60} removed"
    else:
        old, holder[key] = holder[key], dice.choice([2**31, *_ODD_VALUES])
        how = f"{key!r}: {old!r:.60} made {holder[key]!r:.40}"
    return json.dumps(root[0]).encode(), how


def in_words(data, dice):
    """Another number or word."""
    if dice.random() < 0.3:
        return in_bytes()(data, dice)
    old, new = dice.choice(list(re.finditer(rb"[\w.]+", data))), dice.choice(_ODD_WORDS)
    how = f"{old[0]!r} at {old.start()} made {new!r:.40}"
    return data[: old.start()] + new + data[old.end() :], how


def sealed(harm, seal):
    """With its checksums made right again, as a faulty writer would leave it."""

    def harm_and_seal(data, dice):
        changed, how = harm(data, dice)
        return seal(changed), f"{how}, and sealed"

    return harm_and_seal


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _overwrite(data, at, new):
    return (data[:at] + new + data[at + len(new) :])[: len(data)], f"{new.hex():.40} at {at}"


def _flip(data, at, dice):
    return _overwrite(data, at, bytes([data[at] ^ 1 << dice.randrange(8)]))


def _scramble(data, at, dice):
    return _overwrite(data, at, dice.randbytes(dice.choice([1, 1, 4, 16])))


def _zero(data, at, dice):
    return _overwrite(data, at, bytes(dice.choice([2, 8, 64, 512])))


def _absurd_number(data, at, dice):
    width = dice.choice([2, 4, 8])
    top = 1 << 8 * width
    number = dice.choice([1, top - 1, top - 8, top // 2, top // 2 - 1, top >> 4, len(data) % top])
    order = dice.choice(["little", "little", "big"])
    return _overwrite(data, at - at % dice.choice([1, width]), number.to_bytes(width, order))


def _cut(data, at, dice):
    return data[:at], f"cut at {at}"


def _slip(data, at, dice):
    count = dice.choice([-512, -8, -1, 1, 8, 512])
    return data[:at] + data[max(at + count, 0) :], f"a jump of {count} at {at}"


_IN_PLACE = [_flip, _flip, _scramble, _zero, _absurd_number, _absurd_number]
_MOVING = [_cut, _cut, _slip]
