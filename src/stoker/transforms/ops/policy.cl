// A policy. Each of its steps has as many passes as the longest change needs.

// As in `policy.py`.
enum { STEPS = 4, CHOICE_LENGTH, CHOICES, ORDER, FADES, FILLS, LIMITS = 12, TABLE = 14 };
enum { ROW_CHANCE = 1, AMOUNT, ROW = 8 };
enum { WARP = 10, SHIFT, PASSES_PER_STEP = 4 };

FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    const int step = pass / PASSES_PER_STEP, later = PASSES_PER_STEP - 1 - pass % PASSES_PER_STEP;
    const int length = (int)parameters[CHOICE_LENGTH];
    const INDEX choice = random_below(key, 2 * (step / length), (INDEX)parameters[CHOICES]);
    GLOBAL const REAL *row = parameters + TABLE + ROW * (choice * length + step % length);
    const int change = (int)row[0];
    if (step >= parameters[STEPS] || random_uniform(key, 2 * step + 1) >= row[ROW_CHANCE]) return;
    if (change >= WARP) {
        float matrix[6];
        for (int k = 0; k < 6; k++) matrix[k] = (float)row[AMOUNT + k];
        const int order = change == WARP ? (int)parameters[ORDER] : NEAREST;
        const int fades = parameters[FADES] != 0;
        GLOBAL const REAL *fills = parameters + FILLS, *limits = parameters + LIMITS;
        if (later == 1) warp_affine(scratch, sample, matrix, order, fills, fades, limits);
        FOR_EACH(i, later == 0 ? SIZE : 0) sample[i] = scratch[i];
    } else if (change > NOTHING) {
        change_tone(sample, change, row[AMOUNT], parameters[WHITE], scratch, later);
    } else if (change < NOTHING) {
        Jitter jitter = new_jitter(parameters);
        jitter.change[0] = change;
        jitter.amount[0] = row[AMOUNT];
        jitter_sample(sample, jitter, scratch, later);
    }
}
