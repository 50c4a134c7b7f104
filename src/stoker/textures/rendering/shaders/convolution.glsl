uniform $weight_type weights[$weight_count];
uniform vec4 bias;
uniform vec3 window;  // The first window's corner, and the stride.

void main() {
    vec2 corner = window.xy + window.z * position();
    vec4 sum = $start;
    // One loop, since llvmpipe unrolls nested ones and then takes minutes over a deep layer.
    for (int tap = 0; tap < $taps; tap++) {
        float row = floor((float(tap) + 0.5) / float($width));
        vec2 at = corner + vec2(float(tap) - row * float($width), row);
        vec4 products = $terms;
        sum += $share;
    }
    gl_FragColor = clamp($activation, 0.0, 1.0);
}
