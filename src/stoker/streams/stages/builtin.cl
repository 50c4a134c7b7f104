// The built-in stages. `real` is double where the device has it. Arrays are (fields, columns).
// A route is two int64s: an output field's operation, and the input field that it is made from.

#define GROUP 64
#ifndef result
#define result float
#endif

// The ring holds `span` rows, the oldest at `oldest`.
KERNEL void unroll(GLOBAL const real *ring, int64_t oldest, int64_t span, int64_t fields,
                   GLOBAL real *out) {
    int64_t index = global_id(0);
    if (index < fields * span) {
        out[index] = ring[(oldest + index % span) % span * fields + index / span];
    }
}

FUNCTION real deviation(real mean, real mean_square) {
    real variance = mean_square - mean * mean;
    return variance < 0 ? 0 : sqrt(variance);
}

FUNCTION real look_back(int64_t operation, GLOBAL const real *x, GLOBAL const real *weights,
                        int64_t history) {
    real now = x[history], first = 0, second = 0;
    switch (operation) {
    case DIFF:
        return now - x[0];
    case LOG_RETURN:
        first = now == x[0] ? 1 : now / x[0];
        return first > 0 && !isinf(first) ? log(first) : NAN;
    case WEIGHTED_MEAN:
        for (int64_t age = 0; age <= history; age++) {
            first += weights[age] * x[age];
            second += weights[age];
        }
        return first / second;
    case DEVIATION:
        for (int64_t age = 0; age <= history; age++) {
            first += x[age] - now;
            second += (x[age] - now) * (x[age] - now);
        }
        return deviation(first / (history + 1), second / (history + 1));
    case MINIMUM:
    case MAXIMUM:
        for (int64_t age = 0; age < history; age++) {
            int better = operation == MAXIMUM ? x[age] > now : x[age] < now;
            now = better || isnan(x[age]) ? x[age] : now;
        }
    }
    return now;
}

KERNEL void slide(GLOBAL const real *source, GLOBAL const int64_t *routes, int64_t fields,
                  int64_t width, GLOBAL real *out, GLOBAL const real *weights, int64_t history) {
    int64_t index = global_id(0), field = index / width;
    if (field < fields && routes[2 * field] != SKIP) {
        GLOBAL const real *x = source + routes[2 * field + 1] * (width + history) + index % width;
        out[index] = look_back(routes[2 * field], x, weights, history);
    }
}

// One group for each field. Missing values stay missing, and count for nothing.
KERNEL void rescale(GLOBAL const real *source, GLOBAL const int64_t *routes, int64_t width,
                    GLOBAL real *out, GLOBAL real *loc, GLOBAL real *scale) {
    SHARED real parts[5][GROUP];
    int32_t lane = local_id(0), field = group_id(0);
    GLOBAL const real *x = source + routes[2 * field + 1] * width;

    int64_t newest = width - 1;
    while (newest > 0 && isnan(x[newest])) {
        newest--;
    }
    real shift = x[newest], present = 0, total = 0, squares = 0, low = shift, high = shift;
    for (int64_t column = lane; column < width; column += GROUP) {
        if (!isnan(x[column])) {
            present += 1;
            total += x[column] - shift;
            squares += (x[column] - shift) * (x[column] - shift);
            low = fmin(low, x[column]);
            high = fmax(high, x[column]);
        }
    }
    parts[0][lane] = present;
    parts[1][lane] = total;
    parts[2][lane] = squares;
    parts[3][lane] = low;
    parts[4][lane] = high;
    local_barrier();
    present = total = squares = 0;
    for (int32_t other = 0; other < GROUP; other++) {
        present += parts[0][other];
        total += parts[1][other];
        squares += parts[2][other];
        low = fmin(low, parts[3][other]);
        high = fmax(high, parts[4][other]);
    }

    real centre = 0, spread = 1;
    if (routes[2 * field] == Z_SCORE) {
        centre = shift + total / present;
        spread = deviation(total / present, squares / present);
    } else if (routes[2 * field] == MIN_MAX) {
        centre = low;
        spread = high - low;
    }
    spread = spread == 0 ? 1 : spread;
    for (int64_t column = lane; column < width; column += GROUP) {
        out[field * width + column] = (x[column] - centre) / spread;
    }
    if (lane == 0) {
        loc[field] = centre;
        scale[field] = spread;
    }
}

// Turn a step's own rescaling of its first `rescaled` fields into that of the chain so far.
KERNEL void compose(GLOBAL const real *earlier_loc, GLOBAL const real *earlier_scale,
                    GLOBAL const int64_t *routes, int64_t fields, int64_t rescaled,
                    GLOBAL real *loc, GLOBAL real *scale) {
    int64_t field = global_id(0);
    if (field < fields) {
        int64_t parent = routes[2 * field + 1];
        real centre = parent < 0 ? 0 : earlier_loc[parent];
        real spread = parent < 0 ? 1 : earlier_scale[parent];
        loc[field] = centre + spread * (field < rescaled ? loc[field] : 0);
        scale[field] = spread * (field < rescaled ? scale[field] : 1);
    }
}

KERNEL void narrow(GLOBAL const real *values, GLOBAL const real *loc, GLOBAL const real *scale,
                   int64_t fields, int64_t depth, GLOBAL result *out_values,
                   GLOBAL result *out_loc, GLOBAL result *out_scale) {
    int64_t index = global_id(0);
    if (index < fields * depth) {
        out_values[index] = (result)values[index];
    }
    if (index < fields) {
        out_loc[index] = (result)loc[index];
        out_scale[index] = (result)scale[index];
    }
}
