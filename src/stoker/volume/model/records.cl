// What the records of every appearance share. An appearance's file follows this one, and defines
// `record_density`, `add_record_mean` and `learn`, for pixels of CHANNELS numbers.

// Rounded to `steps` steps: 255 or 65535.
FUNCTION uint16_t quantised(double value, double steps) {
    return (uint16_t)(fmin(rint(value * steps), steps) * (FULL / steps));
}
