uniform vec4 kernel;  // Its width and height, and the dilation.
uniform vec4 slide;  // The stride, and the padding before the tensor.
uniform float quads_read;

const float ZERO = 128.0 / 255.0;

#if DEPTHWISE
vec4 next_weights() {
    mat4 block = next_block();
    return block[0] - ZERO + block[1] / 256.0 + (WEIGHT_BYTES > 2 ? block[2] / 65536.0 : vec4(0.0));
}
#else
mat4 next_weights() {
    mat4 weights = next_block() - ZERO;
    weights += next_block() / 256.0;
#if WEIGHT_BYTES > 2
    weights += next_block() / 65536.0;
#endif
    return weights;
}
#endif

void main() {
    open_record();
#if DEPTHWISE
    vec2 first = a_origin(out_quad());
#elif GROUPED
    vec2 first = a_origin(floor(next_numbers().x + 0.5));
#else
    vec2 first = vec2(0.0);
#endif
    vec2 corner = slide.xy * out_position() - slide.zw;
    vec2 tap = vec2(0.0);
    vec4 sum = vec4(0.0);
    // A loop's bound must be a constant, so it ends by a break.
    for (float turn = 0.0; turn < $rounds.0; turn++) {
        vec2 at = corner + kernel.zw * tap;
#if BY_TAP
        vec4 part = next_numbers();
#else
        vec4 part = vec4(0.0);
#endif
#if DEPTHWISE
        part += next_weights() * a_values(first + at);
#else
        vec2 origin = first;
        for (float quad = 1.0; quad < $rounds.0; quad++) {
            part += next_weights() * a_values(origin + at);
            origin = a_next(origin);
            if (quad >= quads_read) break;
        }
#endif
        sum += a_inside(at) * part;
        tap = tap.x + 1.0 < kernel.x ? vec2(tap.x + 1.0, tap.y) : vec2(0.0, tap.y + 1.0);
        if (tap.y >= kernel.y) break;
    }
    sum *= next_numbers();
    sum += next_numbers();
#if SECOND
    sum += next_numbers() * b_values(b_origin(out_quad()) + out_position());
#endif
    finish(sum);
}
