FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    const int change = (int)parameters[0];
    change_tone(sample, change, parameters[1], parameters[2], scratch, PASSES - 1 - pass);
}
