// The fused pass: gather, crop, pad, flip, transpose, convert and scale. `fused_device.py` defines
// its shapes and types, so that the loops over axes unroll and every division is by a constant.

// One output axis, as in `loops.Loop`. `places` is a byte offset in the constants, or 0.
typedef struct {
    INDEX length, stride;
    int64_t places;
    INDEX scaled;
    int32_t filled;
} Loop;

#ifdef REAL
typedef REAL Value;
#define load_plain(array, index) (array)[index]
#define store_plain(array, index, value) (array)[index] = (TARGET)(value)
#else  // Elements are only moved, so any dtype will do.
typedef struct {
    WORD words[WORDS];
} Value;
#define SOURCE Value
#define TARGET Value
#endif

#define CONSTANT_ARRAY(type, offset) ((GLOBAL const type *)(constants + (offset)))
#define SHIFT(k, amount, odds, salt)                                                              \
    start[k] += step[k] * (INDEX)((amount) + ((CHANCE(salt) * (odds)) >> 32));
#define FLIP(k, amount, odds, salt)                                                               \
    if (CHANCE(salt) < (odds)) {                                                                  \
        start[k] += step[k] * ((amount) - 1);                                                     \
        step[k] = -step[k];                                                                       \
    }

KERNEL void fused_pass(WORK_PARAMETERS) {
    if (SAMPLE_NUMBER >= count) return;
    GLOBAL const SOURCE *RESTRICT source = SOURCE_SAMPLE(SOURCE, SOURCE_SIZE);
    GLOBAL TARGET *RESTRICT target = TARGET_SAMPLE(TARGET, TARGET_SIZE);
    const Loop loops[RANK] = {LOOPS};

    // Output index n of axis k reads the source at start[k] + step[k] * n.
    INDEX start[RANK], step[RANK];
#pragma unroll
    for (int k = 0; k < RANK; k++) {
        start[k] = 0;
        step[k] = 1;
    }
#ifdef MOVES
    const uint64_t key = SAMPLE_KEY;
    MOVES
#endif

    // A thread takes RUN neighbours at a time: one element, or on a processor a whole row.
    FOR_EACH(run, TARGET_SIZE / RUN) for (INDEX within = 0; within < RUN; within++) {
        UINDEX rest = run;
        INDEX at = 0, scaled = 0, filled = 0;
        bool outside = false;
#pragma unroll
        for (int k = RANK - 1; k >= 0; k--) {
            INDEX index = within;
            if (RUN == 1 || k < RANK - 1) {
                index = k ? rest % (UINDEX)loops[k].length : rest;
                rest /= (UINDEX)loops[k].length;
            }
            INDEX place = start[k] + step[k] * index;
            if (loops[k].places) {
                place = CONSTANT_ARRAY(int32_t, loops[k].places)[place];
                outside |= place < 0;
            }
            at += place * loops[k].stride;
            scaled += index * loops[k].scaled;
            if (loops[k].filled) filled = index;
        }
        const INDEX i = run * RUN + within;
#ifdef REAL
        Value value = outside ? CONSTANT_ARRAY(Value, FILLS)[filled] : (Value)LOAD(source, at);
#ifdef SHIFTS
        value = (value - CONSTANT_ARRAY(Value, SHIFTS)[scaled]) * CONSTANT_ARRAY(Value, SCALES)[scaled];
#else
        value /= (Value)DIVISOR;
#endif
#ifdef LIMITS
        value = rint(fmin(fmax(value, CONSTANT_ARRAY(Value, LIMITS)[0]), CONSTANT_ARRAY(Value, LIMITS)[1]));
#endif
        STORE(target, i, value);
#else
        target[i] = *(outside ? CONSTANT_ARRAY(Value, FILLS) + filled : source + at);
#endif
    }
}
