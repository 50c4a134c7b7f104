// The twin of `geometry.py`, for images of HEIGHT by WIDTH. `resize.py` defines its constants.

typedef struct {
    int64_t first, extent, scaled, start, step, length, mirrored;
} Axis;

FUNCTION Axis whole_axis(int64_t length) {
    const Axis axis = {0, length, length, 0, 1, length, 0};
    return axis;
}

FUNCTION int64_t chance(uint64_t key, uint64_t number) {
    return (int64_t)(draw(key, number) >> 32);
}

FUNCTION int64_t nearest_quotient(int64_t dividend, int64_t divisor) {
    const int64_t quotient = dividend / divisor;
    return quotient + (2 * (dividend % divisor) + (quotient & 1) > divisor);
}

FUNCTION void crop_axis(Axis *axis, int64_t offset, int64_t length) {
    axis->start += axis->step * offset;
    axis->length = length;
}

FUNCTION void resize_axis(Axis *axis, int64_t length) {
    axis->mirrored = axis->step < 0;
    axis->first = axis->start - axis->mirrored * (axis->length - 1);
    axis->extent = axis->length;
    axis->scaled = axis->length = length;
    axis->start = axis->mirrored * (length - 1);
}

FUNCTION void scale_both(Axis *axes, int64_t times, int64_t over) {
    for (int32_t k = 0; k < 2; k++)
        resize_axis(axes + k, max(axes[k].length * times / over, (int64_t)1));
}

FUNCTION void crop_random_box(Axis *axes, uint64_t key, GLOBAL const int32_t *boxes) {
    const int32_t quantiles = 1 << QUANTILE_BITS, point = FRACTION_BITS + SIDE_BITS;
    const int64_t rounding = (int64_t)1 << (point - 1);
    for (int32_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        int64_t bits = chance(key, attempt + 1);
        int64_t share = bits >> (32 - QUANTILE_BITS), shape = bits & (quantiles - 1);
        int64_t side = ((int64_t)MEAN_SIDE * boxes[share]) >> FRACTION_BITS;
        int64_t width = (side * boxes[quantiles + shape] + rounding) >> point;
        int64_t height = (side * boxes[2 * quantiles + shape] + rounding) >> point;
        if (0 < height && height <= HEIGHT && 0 < width && width <= WIDTH) {
            crop_axis(axes, (chance(key, ATTEMPTS + 1) * (HEIGHT - height + 1)) >> 32, height);
            crop_axis(axes + 1, (chance(key, ATTEMPTS + 2) * (WIDTH - width + 1)) >> 32, width);
            return;
        }
    }
    int64_t narrowest = boxes[3 * quantiles], widest = boxes[3 * quantiles + 1];
    int64_t height = nearest_quotient((int64_t)WIDTH << FRACTION_BITS, narrowest);
    int64_t width = nearest_quotient(HEIGHT * widest, (int64_t)1 << FRACTION_BITS);
    height = clamp(height, (int64_t)1, (int64_t)HEIGHT);
    width = clamp(width, (int64_t)1, (int64_t)WIDTH);
    crop_axis(axes, (HEIGHT - height) / 2, height);
    crop_axis(axes + 1, (WIDTH - width) / 2, width);
}

// The arguments from `kind` on are a `GeometryOp`. They are constants, so one branch is left.
FUNCTION void apply_op(Axis *axes, uint64_t key, GLOBAL const int32_t *table, int32_t kind,
                       int32_t number, int64_t size, int64_t low, int64_t high, uint64_t salt) {
    Axis *axis = axes + number;
    const int64_t bits = chance(key, salt), length = axis->length;
    const int64_t factor = low + ((bits * (high - low)) >> 32);
    int64_t spare = length - size;
    if (kind == FLIP) {
        if (bits < high) {
            axis->start += axis->step * (length - 1);
            axis->step = -axis->step;
        }
    } else if (kind == RESIZE) {
        resize_axis(axis, size);
    } else if (kind == RANDOM_BOX) {
        crop_random_box(axes, draw(key, salt), table);
    } else if (kind == CENTER_CROP) {
        const int64_t middle = spare / 2;
        crop_axis(axis, spare >= 0 ? middle + (spare & middle & 1) : middle, size);
    } else if (kind == RANDOM_CROP) {
        spare += low + high;
        const int64_t choices = (spare < 0 ? -spare : spare) + 1;
        crop_axis(axis, min(spare, (int64_t)0) - low + ((bits * choices) >> 32), size);
    } else if (kind == PAD) {
        crop_axis(axis, -low, max(length + low + high, size));
    } else if (kind == ZOOM_OUT) {
        const int64_t canvas = (length * factor) >> FRACTION_BITS;
        const int64_t place = chance(draw(key, salt), number + 1);
        crop_axis(axis, -((place * (canvas - length)) >> 32), canvas);
    } else if (kind == CHOSEN_SHORTER) {
        const int64_t shorter = min((int64_t)HEIGHT, (int64_t)WIDTH);
        const int64_t longer = HEIGHT + WIDTH - shorter, chosen = table[(bits * size) >> 32];
        if (0 < high && high * shorter < chosen * longer) scale_both(axes, high, longer);
        else scale_both(axes, chosen, shorter);
    } else if (kind == SCALE_JITTER) {
        const int32_t tight = (int64_t)table[1] * HEIGHT < (int64_t)table[0] * WIDTH;
        scale_both(axes, table[tight] * factor, axes[tight].length << FRACTION_BITS);
    }
}
