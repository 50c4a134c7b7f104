// A cell's appearance in colour. colours.py does the same, and describes the records.

FUNCTION void add_record_mean(GLOBAL const uint16_t *record, double share, double *colour) {
    for (int32_t part = 0; part < 3; part++) {
        colour[part] += share * (1.0 / FULL) * record[part];
    }
}

FUNCTION double record_density(GLOBAL const uint16_t *record, const double *colour) {
    double squares = 0, height = PEAK;
    for (int32_t part = 0; part < 3; part++) {
        double sharpness = 1 / fmax((double)record[4 + part], 1.0);
        double deviations = (colour[part] * FULL - record[part]) * sharpness;
        squares += deviations * deviations;
        height *= FULL * sharpness;
    }
    double fall = 1 / (1 + squares / FREEDOM);
    return fall * fall * fall * fall * height;
}

// Takes in one observation. The record is rounded to `steps` steps: 255 or 65535.
FUNCTION void learn(
    GLOBAL uint16_t *record, GLOBAL uint16_t *count, const double *colour, double weight,
    double steps
) {
    if (weight < LEAST_WEIGHT) {
        return;
    }
    double before = *count / 100.0, total = before + weight, share = weight / total;
    for (int32_t part = 0; part < 3; part++) {
        double scale = part ? CHROMA_SCALE : 1.0, mean = record[part] / (double)FULL;
        double old = before > 0 ? record[4 + part] / (double)FULL : FIRST_SPREAD * scale;
        double miss = colour[part] - mean;
        double scatter = (before + DOUBT) * old * old + before * share * miss * miss;
        double deviation = fmax(sqrt(scatter / (total + DOUBT)), LEAST_SPREAD * scale);
        record[part] = quantised(mean + share * miss, steps);
        record[4 + part] = quantised(deviation, steps);
    }
    *count = (uint16_t)fmin(rint(100 * total), (double)FULL);
}
