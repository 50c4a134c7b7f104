// A cell's appearance: up to three Gaussians over grey values. mixtures.py does the same, and
// describes the records.

typedef struct {
    double mean, deviation, weight, count;
} Component;

FUNCTION int32_t third_weight(GLOBAL const uint16_t *record) {
    int32_t rest = FULL - record[2] - record[5];
    return record[2] > 0 && record[5] > 0 && rest > 0 ? rest : 0;
}

FUNCTION int32_t weight_of(GLOBAL const uint16_t *record, int32_t slot) {
    return slot < 2 ? record[3 * slot + 2] : third_weight(record);
}

FUNCTION void add_record_mean(GLOBAL const uint16_t *record, double share, double *pixel) {
    int64_t total = 0;
    for (int32_t slot = 0; slot < 3; slot++) {
        total += (int64_t)record[3 * slot] * weight_of(record, slot);
    }
    pixel[0] += share * (total * (1.0 / FULL / FULL));
}

// The probability density of a pixel. It is 1 for a cell that has seen nothing.
FUNCTION double record_density(GLOBAL const uint16_t *record, const double *pixel) {
    double total = 0, weights = 0;
    for (int32_t slot = 0; slot < 3; slot++) {
        int32_t weight = weight_of(record, slot);
        if (weight == 0 || record[3 * slot + 1] == 0) {
            break;
        }
        double sharpness = 1.0 / record[3 * slot + 1];
        double deviations = (pixel[0] * FULL - record[3 * slot]) * sharpness;
        total += weight * sharpness * exp(-0.5 * deviations * deviations);
        weights += weight;
    }
    return weights > 0 ? total / weights * (FULL / ROOT_TWO_PI) : 1.0;
}

FUNCTION bool is_live(Component component) {
    return component.deviation > 0 && component.weight > 0;
}

// Fades a live component, and moves it to `grey` if it is the first to match.
FUNCTION bool adapt(Component *component, double grey, double share, bool matched) {
    if (!is_live(*component)) {
        return matched;
    }
    component->weight *= 1 - share;
    if (matched || fabs(grey - component->mean) >= MATCH_DEVIATIONS * component->deviation) {
        return matched;
    }
    component->weight += share;
    component->count += 1;
    component->mean += (share + (1 - share) / component->count) * (grey - component->mean);
    component->deviation = fmax(component->deviation, LEAST_DEVIATION);
    return true;
}

FUNCTION void insert(Component *slots, double grey, double share) {
    Component fresh = {grey, NEW_DEVIATION, share, 1.0};
    if (is_live(slots[1])) {
        double rescale = (1 - share) / (slots[0].weight + slots[1].weight);
        slots[0].weight *= rescale;
        slots[1].weight *= rescale;
        slots[2] = fresh;
    } else if (slots[0].weight > 0) {
        slots[0].weight = 1 - share;
        slots[1] = fresh;
    } else {
        fresh.weight = 1;
        slots[0] = fresh;
    }
}

FUNCTION double rank_of(Component component) {
    return component.deviation > 0 ? component.weight / component.deviation : 0.0;
}

FUNCTION void rank_pair(Component *pair) {
    if (rank_of(pair[1]) > rank_of(pair[0])) {
        Component first = pair[0];
        pair[0] = pair[1];
        pair[1] = first;
    }
}

// Takes in one observation. The record is rounded to `steps` steps: 255 or 65535.
FUNCTION void learn(
    GLOBAL uint16_t *record, GLOBAL uint16_t *counts, const double *pixel, double weight,
    double steps
) {
    double grey = pixel[0], total = counts[3] / 100.0 + weight, share = weight / total;
    Component slots[3];
    bool matched = false;
    for (int32_t slot = 0; slot < 3; slot++) {
        slots[slot].mean = record[3 * slot] / (double)FULL;
        slots[slot].deviation = record[3 * slot + 1] / (double)FULL;
        slots[slot].weight = weight_of(record, slot) / (double)FULL;
        slots[slot].count = counts[slot];
        matched = adapt(slots + slot, grey, share, matched);
    }
    if (!matched) {
        insert(slots, grey, share);
    }
    rank_pair(slots);
    rank_pair(slots + 1);
    rank_pair(slots);
    for (int32_t slot = 0; slot < 3; slot++) {
        record[3 * slot] = quantised(slots[slot].mean, steps);
        record[3 * slot + 1] = quantised(slots[slot].deviation, steps);
        if (slot < 2) {
            record[3 * slot + 2] = quantised(slots[slot].weight, steps);
        }
        counts[slot] = (uint16_t)fmin(slots[slot].count, (double)FULL);
    }
    counts[3] = (uint16_t)fmin(rint(100 * total), (double)FULL);
}
