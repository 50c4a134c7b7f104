// In one loop: the sum is of powers relative to the largest logit so far.
void main() {
    open_record();
    vec2 origin = vec2(0.0);
    vec2 at = out_position();
    float wanted = out_quad();
    vec4 own = vec4(0.0);
    float largest = -1e17;
    float sum = 0.0;
    for (float quad = 0.0; quad < $rounds.0; quad++) {
        vec4 logits = a_values(origin + at) * next_numbers();
        logits += next_numbers();
        own = quad == wanted ? logits : own;
        float top = max(largest, max(max(logits.x, logits.y), max(logits.z, logits.w)));
        sum = sum * exp(largest - top) + dot(exp(logits - top), vec4(1.0));
        largest = top;
        origin = a_next(origin);
        if (quad + 1.0 >= a_grid.w) break;
    }
    store(exp(own - largest) / sum);
}
