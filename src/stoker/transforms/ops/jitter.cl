// As in `color.py`.
enum { LOWS = 4, WIDTHS = 8, CHANCE_OF_EACH = 12, ORDERS = 13 };
enum { ORDER = 4, HAPPENS = 5 };

FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    Jitter jitter = new_jitter(parameters);
    GLOBAL const REAL *order = parameters + ORDERS + 4 * random_below(key, ORDER, 24);
#pragma unroll
    for (int k = 0; k < 4; k++) {
        const int change = (int)order[k];
        const bool happens = random_uniform(key, HAPPENS + change) < parameters[CHANCE_OF_EACH];
        jitter.change[k] = happens ? change : NOTHING;
        jitter.amount[k] =
            parameters[LOWS + change] + random_uniform(key, change) * parameters[WIDTHS + change];
    }
    jitter_sample(sample, jitter, scratch, PASSES - 1 - pass);
}
