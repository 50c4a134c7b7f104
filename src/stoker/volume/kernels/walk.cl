// The exact path of a ray through a block's leaves, on a device. walk.py does it for packets.
// Each axis is mirrored if need be, so that the ray runs upwards along all three.

#if !defined(HAS_DOUBLE) || !defined(HAS_ATOMIC64)
#error "tracing volumes needs a device with double precision and 64-bit atomics"
#endif

typedef struct {
    double eye;
    double slowness;  // How far the ray goes to advance by one tree along this axis.
    double crossing;  // Where it enters the next tree along this axis.
    int32_t place, trees;
    bool mirrored;
} Axis;

typedef struct {
    Axis x, y, z;
    GLOBAL const uint8_t *trees;
    bool inside;
    int64_t cell;  // The ray is in this cell from `start` to `end`.
    double start, end;
} Walk;

FUNCTION int32_t count_bits(uint64_t word) {
#ifdef __OPENCL_VERSION__
    return (int32_t)popcount(word);
#else
    return __popcll(word);
#endif
}

FUNCTION int32_t bits_below(uint64_t word, int32_t bit) {
    return count_bits(word & (((uint64_t)1 << bit) - 1));
}

FUNCTION Axis new_axis(GLOBAL const double *params, int32_t index, double eye, double direction) {
    Axis axis;
    axis.trees = (int32_t)params[SHAPE + index];
    axis.mirrored = direction < -LEAST_SLOPE;
    axis.eye = axis.mirrored ? axis.trees - eye : eye;
    axis.slowness = 1 / fmax(fabs(direction), LEAST_SLOPE);
    return axis;
}

FUNCTION double distance_to(Axis axis, int32_t plane) {
    return (plane - axis.eye) * axis.slowness;
}

FUNCTION void enter(Axis *axis, double t) {
    axis->place = (int32_t)fmin(fmax(axis->eye + t / axis->slowness, 0.0), axis->trees - 1.0);
    axis->crossing = distance_to(*axis, axis->place + 1);
}

FUNCTION bool advance(Axis *axis) {
    axis->place += 1;
    axis->crossing += axis->slowness;
    return axis->place < axis->trees;
}

FUNCTION int64_t true_place(Axis axis) {
    return axis.mirrored ? axis.trees - 1 - axis.place : axis.place;
}

FUNCTION Walk begin_walk(GLOBAL const double *params, GLOBAL const uint8_t *trees, int64_t pixel) {
    int64_t width = (int64_t)params[RECT + 2];
    double u = params[RECT] + pixel % width + 0.5, v = params[RECT + 1] + pixel / width + 0.5;
    double x = params[RAYS] * u + params[RAYS + 1] * v + params[RAYS + 2];
    double y = params[RAYS + 3] * u + params[RAYS + 4] * v + params[RAYS + 5];
    double z = params[RAYS + 6] * u + params[RAYS + 7] * v + params[RAYS + 8];
    GLOBAL const double *eye = params + EYE;
    if (params[LISTED] != 0) {
        eye = params + TABLE + 6 * pixel;
        x = eye[3], y = eye[4], z = eye[5];
    }
    double scale = 1 / sqrt(x * x + y * y + z * z);

    Walk walk;
    walk.x = new_axis(params, 0, eye[0], x * scale);
    walk.y = new_axis(params, 1, eye[1], y * scale);
    walk.z = new_axis(params, 2, eye[2], z * scale);
    walk.trees = trees;
    double entry = fmax(distance_to(walk.x, 0), distance_to(walk.y, 0));
    entry = fmax(fmax(entry, distance_to(walk.z, 0)), 0.0);
    double leaving = fmin(distance_to(walk.x, walk.x.trees), distance_to(walk.y, walk.y.trees));
    walk.inside = entry < fmin(leaving, distance_to(walk.z, walk.z.trees));
    walk.end = entry;
    enter(&walk.x, entry);
    enter(&walk.y, entry);
    enter(&walk.z, entry);
    return walk;
}

// Which half of a node the ray is in along one axis. Moves `low` and the walk's end to match.
FUNCTION int32_t choose_half(Walk *walk, Axis axis, double *low, double half_side) {
    double middle = (*low + half_side) * axis.slowness;
    bool upper = middle <= walk->start;
    if (upper) {
        *low += half_side;
    } else {
        walk->end = fmin(walk->end, middle);
    }
    return upper != axis.mirrored;
}

FUNCTION int32_t choose_child(Walk *walk, double *corner, double half_side) {
    int32_t child = choose_half(walk, walk->x, corner, half_side);
    child |= choose_half(walk, walk->y, corner + 1, half_side) << 1;
    return child | choose_half(walk, walk->z, corner + 2, half_side) << 2;
}

// Finds the leaf of the current tree that the ray is in just after the walk's start.
FUNCTION int64_t descend(Walk *walk) {
    int64_t column = true_place(walk->x) * walk->y.trees + true_place(walk->y);
    int64_t tree = column * walk->z.trees + true_place(walk->z);
    GLOBAL const uint64_t *words = (GLOBAL const uint64_t *)walk->trees + 2 * tree;
    int64_t cell = (int32_t)(words[1] >> 16);
    if (!(words[0] & 1)) {
        return cell;
    }
    uint64_t upper_splits = words[0] >> 8 & 255, lower_splits = words[0] >> 16 | words[1] << 48;
    double corner[3] = {
        walk->x.place - walk->x.eye, walk->y.place - walk->y.eye, walk->z.place - walk->z.eye
    };
    int32_t child = choose_child(walk, corner, 0.5);
    if (!(upper_splits >> child & 1)) {
        return cell + 1 + child;
    }
    int32_t grandchild = choose_child(walk, corner, 0.25), bit = 8 * child + grandchild;
    if (!(lower_splits >> bit & 1)) {
        return cell + 9 + 8 * bits_below(upper_splits, child) + grandchild;
    }
    int32_t splits_before = count_bits(upper_splits) + bits_below(lower_splits, bit);
    return cell + 9 + 8 * splits_before + choose_child(walk, corner, 0.125);
}

// Moves on to the next leaf, and says whether there was one.
FUNCTION bool next_leaf(Walk *walk) {
    walk->start = walk->end;
    while (walk->inside) {
        double leaving = fmin(fmin(walk->x.crossing, walk->y.crossing), walk->z.crossing);
        if (walk->start < leaving) {
            walk->end = leaving;
            walk->cell = descend(walk);
            return true;
        }
        if (walk->x.crossing == leaving) {
            walk->inside = advance(&walk->x);
        } else if (walk->y.crossing == leaving) {
            walk->inside = advance(&walk->y);
        } else {
            walk->inside = advance(&walk->z);
        }
    }
    return false;
}
